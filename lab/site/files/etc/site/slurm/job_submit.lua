-- What the site asks of every job but root's. A test switches the later rules on.
local function is_on(rule)
  local switch = io.open("/srv/lab/rule-" .. rule)
  return switch and switch:close()
end

local function objection(job)
  local gres = (job.tres_per_node or "") .. "," .. (job.tres_per_job or "")
  if job.time_limit == slurm.NO_VAL then
    return "--time is required"
  elseif job.account == nil then
    return "--account is required"
  elseif is_on("typed") and gres:find("gpu") and not gres:find("gpu:%a") then
    return "name the GPU type, e.g. --gres=gpu:h100:1"
  elseif is_on("noexclusive") and job.shared == 0 then
    return "--exclusive is not allowed"
  elseif is_on("comment") and job.comment == nil then
    return "--comment=PROJECT is required"
  end
end

function slurm_job_submit(job, partitions, uid)
  local message = uid ~= 0 and objection(job)
  if message then
    slurm.log_user("site: %s", message)
    return slurm.ERROR
  end
  return slurm.SUCCESS
end

function slurm_job_modify(job, record, partitions, uid)
  return slurm.SUCCESS
end
