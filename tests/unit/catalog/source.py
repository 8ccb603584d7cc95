"""Read from a plugin's source which codes it can give, and which it looks for.

A code may reach its call through variables, tables and the functions that it calls. A `path` says which part of an
expression is wanted: a tuple's index, EACH item that a loop would get, or the VALUE under any key.
"""

import ast
from itertools import product
from pathlib import Path

EACH, VALUE = "each", "value"
UNKNOWN = "<cannot be read from the source>"


def _called(node):
    return getattr(node.func, "id", None) or getattr(node.func, "attr", None)


def _bound(target, name):
    """The paths to `name` in the target of an assignment or a loop."""
    if isinstance(target, ast.Name) and target.id == name:
        yield ()
    elif isinstance(target, ast.Tuple):
        yield from ((index, *path) for index, part in enumerate(target.elts) for path in _bound(part, name))


def _added(node, name):
    """What this statement or call puts into the collection `name`, as a collection."""
    if isinstance(node, ast.AugAssign) and ast.unparse(node.target) == name:
        yield node.value
    elif isinstance(node, ast.Assign) and isinstance(place := node.targets[0], ast.Subscript):
        yield from [ast.Dict([place.slice], [node.value])] if ast.unparse(place.value) == name else []
    elif isinstance(node, ast.Call) and getattr(getattr(node.func, "value", None), "id", None) == name:
        if _called(node) in ("append", "add"):
            yield ast.List(node.args)
        elif _called(node) in ("extend", "update"):
            yield from node.args


def _is_a_code(node):
    return getattr(node, "attr", None) == "code" or getattr(getattr(node, "slice", None), "value", None) == "code"


class Source:
    def __init__(self, path: Path):
        self.path, self.tree = path, ast.parse(path.read_text())
        self.nodes = list(ast.walk(self.tree))
        # Outer functions come first, so the innermost wins.
        functions = (node for node in self.nodes if isinstance(node, ast.FunctionDef))
        self.function_of = {node: function for function in functions for node in ast.walk(function)}

    def imported(self, name):
        """The file that `name` comes from, by a relative import."""
        for node in self.tree.body:
            if isinstance(node, ast.ImportFrom) and node.level and any(each.name == name for each in node.names):
                return self.path.parents[node.level - 1].joinpath(*(node.module or name).split(".")).with_suffix(".py")
        return None

    def given(self):
        """The line, code and severity of each finding. `finding` has no severity: it takes the catalogue's."""
        for call in self.nodes:
            if isinstance(call, ast.Call) and _called(call) in ("finding", "Finding", "Refusal"):
                severities = {"finding": {None}, "Refusal": {"fail"}}.get(_called(call))
                pairs = product(self._argument(call, 0, "code"), severities or self._argument(call, 1, "severity"))
                yield from ((call.lineno, *pair) for pair in pairs)

    def looked_for(self):
        """Codes in `found.code == ...`, `found["code"] in ...`, `has(result, ...)` and `codes & {...}`."""
        for node in self.nodes:
            wanted = []
            if isinstance(node, ast.Compare) and _is_a_code(node.left):
                wanted = [(node.comparators[0], (EACH,) if isinstance(node.ops[0], (ast.In, ast.NotIn)) else ())]
            elif isinstance(node, ast.Call) and _called(node) == "has":
                wanted = [(ast.Tuple(node.args[1:]), (EACH,))]
            elif isinstance(node, ast.BinOp) and getattr(node.left, "id", None) == "codes":
                wanted = [(node.right, (EACH,))]
            for expression, path in wanted:
                yield from ((node.lineno, code) for code in set(self.values(expression, path)) - {UNKNOWN})

    def _argument(self, call, index, name):
        named = [keyword.value for keyword in call.keywords if keyword.arg == name]
        node, path = (named[0], ()) if named else (ast.Tuple(call.args), (index,))
        if _is_a_code(named[0] if named else call.args[0]) and name == "code":
            return set()  # it passes on a finding that was made elsewhere
        return set(self.values(node, path)) or {UNKNOWN}

    def values(self, node, path, seen=()):
        """Every string that this part of the expression can be."""
        if (node, path) in seen:
            return
        seen = (*seen, (node, path))
        if isinstance(node, ast.Constant):
            yield from [node.value] if isinstance(node.value, str) and not path else []
        elif isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and (file := self.imported(node.func.id)):
            yield from Source(file).values(ast.Call(node.func, [], []), path, seen)
        elif (parts := self._parts(node, path)) is None:
            yield UNKNOWN
        else:
            for part, rest in parts:
                yield from self.values(part, rest, seen)

    def _parts(self, node, path):
        """The expressions that this one gets its value from, each with its path. None if they are not known."""
        step, rest = (path[0], path[1:]) if path else (None, ())
        if isinstance(node, ast.IfExp):
            return [(node.body, path), (node.orelse, path)]
        if isinstance(node, ast.BoolOp):
            return [(value, path) for value in node.values]
        if isinstance(node, ast.Name):
            return self._bindings(node, path)
        if isinstance(node, ast.Call):
            return self._results(node, path)
        if isinstance(node, ast.Subscript):
            return [(node.value, (VALUE, *path))]
        if isinstance(node, (ast.GeneratorExp, ast.ListComp)) and step == EACH:
            return [(node.elt, rest)]
        if isinstance(node, ast.Dict) and step in (EACH, VALUE):
            pairs = zip(node.keys, node.values)
            return [(value, path) if key is None else (key if step == EACH else value, rest) for key, value in pairs]
        if isinstance(node, (ast.Tuple, ast.List, ast.Set)) and path:
            items = node.elts[step : step + 1] if isinstance(step, int) else node.elts
            return [(item.value, path) if isinstance(item, ast.Starred) else (item, rest) for item in items]
        return None

    def _bindings(self, name, path):
        function = self.function_of.get(name)
        if function and any(isinstance(node, ast.arg) and node.arg == name.id for node in ast.walk(function)):
            return self._passed(function, name.id, path)
        for scope in (ast.walk(function) if function else (), self.tree.body):
            found = []
            for node in scope:
                if isinstance(node, (ast.For, ast.comprehension)):
                    found += [(node.iter, (EACH, *way, *path)) for way in _bound(node.target, name.id)]
                elif isinstance(node, (ast.Assign, ast.AnnAssign, ast.NamedExpr)) and node.value:
                    target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                    found += [(node.value, (*way, *path)) for way in _bound(target, name.id)]
                found += [(added, path) for added in _added(node, name.id)]
            if found:
                return found
        return None

    def _passed(self, function, name, path):
        """What a private function is given. Any other may have callers in other files."""
        names = [argument.arg for argument in function.args.args]
        if function not in self.tree.body or not function.name.startswith("_") or name not in names:
            return None
        calls = [node for node in self.nodes if isinstance(node, ast.Call) and _called(node) == function.name]
        defaults = dict(zip(reversed(names), reversed(function.args.defaults)))
        given = [(ast.Tuple(call.args), (names.index(name), *path)) for call in calls]
        given += [(each.value, path) for call in calls for each in call.keywords if each.arg == name]
        return given + ([(defaults[name], path)] if name in defaults else [])

    def _results(self, call, path):
        name, owner = _called(call), getattr(call.func, "value", None)
        if name in ("get", "next"):
            first = (owner, (VALUE, *path)) if name == "get" else (call.args[0], (EACH, *path))
            return [first, *((default, path) for default in call.args[1:])]
        if name == "items" and len(path) > 1:
            return [(owner, (VALUE if path[1] else EACH, *path[2:]))]
        if name == "fromkeys" and path:
            return [(call.args[0], path) if path[0] == EACH else (call.args[1], path[1:])]
        function = next((node for node in self.nodes if isinstance(node, ast.FunctionDef) and node.name == name), None)
        if function is None:
            return None
        ends = (node for node in ast.walk(function) if isinstance(node, (ast.Return, ast.Yield, ast.YieldFrom)))
        return [(end.value, path[1:] if isinstance(end, ast.Yield) else path) for end in ends if end.value]
