---
# What all scenarios share. Each has a lab of its own, named after it.
prerun: false
ansible:
  cfg:
    defaults:
      forks: 20
      internal_poll_interval: 0.05
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
    ANSIBLE_CALLBACK_PLUGINS: ${MOLECULE_PROJECT_DIRECTORY}/lab/callback_plugins
    LAB_CHECKOUT: ${MOLECULE_PROJECT_DIRECTORY}
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/.lab/${MOLECULE_SCENARIO_NAME}/inventory.yml
  playbooks:
    create: ../shared/create.yml
    destroy: ../shared/destroy.yml
scenario:
  # Creating a lab removes any other of its name.
  test_sequence: [create, prepare, converge, verify, destroy]
verifier:
  name: testinfra
  directory: .
  options:
    verbose: true
