"""A recipe's variables: overriding them, and computing the arithmetic in `eval(...)`."""

import ast
import math
import operator
import re
import reprlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import simpleeval

from lrlog.common.arguments import is_number
from lrlog.common.messages import suggest
from lrlog.recipes.document import MAX_VALUES, LineError, Node, is_modifiers_key, parse_scalar

# These limits lie far above any published recipe, and bound the time and the recursion of loading.
MAX_EXPRESSION_LENGTH = 300
MAX_EXPRESSIONS = 1000
MAX_CHAINED_VARIABLES = 50

_EVAL = re.compile(r"\s*eval\s*\((.*)\)\s*", re.DOTALL)
_SCALAR_TAG_ENDINGS = (":str", ":int", ":float", ":bool", ":null")
_OPERATORS = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,  # In floats, a huge power overflows at once instead of filling the memory.
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS = {
    "abs": abs,
    "float": float,
    "int": int,
    "min": min,
    "max": max,
    "round": lambda value, digits=0: round(float(value), int(digits)),
}
_SYNTAX = (ast.Expression, ast.BinOp, ast.UnaryOp, ast.Call, ast.Name, ast.Load, *_OPERATORS)
_NOT_ARITHMETIC = (
    "is not arithmetic. Use only numbers, variables, the operators + - * / // ** % and the "
    "functions abs, float, int, min, max and round."
)


@dataclass
class _Usage:
    """How much of the limits a file has used up. All of its scopes share one."""

    values: int = 0
    expressions: int = 0


class _Evaluated(NamedTuple):
    """A variable's value, and how many values each further use of it counts as."""

    value: Any
    size: int


class Scope:
    """The variables of a file or of one stage. Each is evaluated once, when it is first needed."""

    def __init__(self, variables: Mapping[str, Node], outer: "Scope | None" = None) -> None:
        self._variables = variables
        self._outer = outer
        self._evaluated: dict[str, _Evaluated] = {}
        self._in_progress: list[str] = []  # Each of these variables is waiting for the next.
        self.usage: _Usage = outer.usage if outer else _Usage()

    def evaluate(self, node: Node, field: str) -> Any:
        """Convert `node` to plain values, computing each `eval(...)`. Errors name `field`."""
        self._count_values(1, node, field)
        if node.tag and not node.tag.endswith(_SCALAR_TAG_ENDINGS):
            message = f"{field} must be a plain value, but it has the tag {node.tag}."
            raise LineError(node.line, message)
        if isinstance(node.value, dict):
            return {key: self.evaluate(item, f"{field}.{key}") for key, item in node.value.items()}
        if isinstance(node.value, list):
            return [self.evaluate(item, field) for item in node.value]
        if match := _EVAL.fullmatch(node.value):
            return self._compute(match[1].strip(), node, field)
        return parse_scalar(node.value)

    def look_up(self, name: str, node: Node, field: str) -> Any:
        """Return the value of the variable `name`, which `field` uses at `node`."""
        if evaluated := self._evaluated.get(name):
            self._count_values(evaluated.size, node, field)
            return evaluated.value

        # A stage may define a variable by the outer one of the same name, as in lr: eval(lr * 4).
        refers_to_itself = self._in_progress[-1:] == [name]
        is_defined_here = name in self._variables
        may_be_outer = refers_to_itself or not is_defined_here
        if may_be_outer and self._outer and self._outer.defines(name):
            return self._outer.look_up(name, node, field)
        if not is_defined_here:
            advice = suggest(name, self.names())
            raise LineError(node.line, f"{field} uses the unknown variable {name!r}. {advice}")

        self._check_chain(name, node, field)
        return self._evaluate_variable(name)

    def defines(self, name: str) -> bool:
        """Return whether this scope or one around it has the variable `name`."""
        if name in self._variables:
            return True
        return self._outer is not None and self._outer.defines(name)

    def names(self) -> set[str]:
        """Return the names of the variables in this scope and in those around it."""
        outer_names = self._outer.names() if self._outer else set()
        return outer_names | set(self._variables)

    def _check_chain(self, name: str, node: Node, field: str) -> None:
        """Raise an error if evaluating `name` now would go in a circle, or go too deep."""
        if name in self._in_progress:
            circle = [*self._in_progress[self._in_progress.index(name) :], name]
            raise LineError(
                node.line,
                f"{field} is part of a circular definition, {' -> '.join(circle)}. "
                "Give one of these variables a number.",
            )
        if len(self._in_progress) >= MAX_CHAINED_VARIABLES:
            raise LineError(
                node.line,
                f"{field} is past the limit of {MAX_CHAINED_VARIABLES} variables that each need "
                "the next. Give one of them a number.",
            )

    def _evaluate_variable(self, name: str) -> Any:
        values_before = self.usage.values
        self._in_progress.append(name)
        value = self.evaluate(self._variables[name], name)
        self._in_progress.pop()
        # Lists that are built of other lists can double at each level, so each use counts in full.
        # A number cannot grow in that way, however many variables it was computed from.
        size = 0 if is_number(value) else self.usage.values - values_before
        self._evaluated[name] = _Evaluated(value, size)
        return value

    def _compute(self, expression: str, node: Node, field: str) -> Any:
        """Compute the text inside `eval(...)`, which is arithmetic or the name of a variable."""

        def error(problem: str) -> LineError:
            shortened = reprlib.repr(expression)[1:-1]
            return LineError(node.line, f"In {field}, eval({shortened}) {problem}")

        def operand(name: ast.Name) -> Any:
            value = self.look_up(name.id, node, field)
            if not is_number(value):
                raise error(f"needs a number for {name.id}, but got {reprlib.repr(value)}.")
            return value

        self.usage.expressions += 1
        if self.usage.expressions > MAX_EXPRESSIONS:
            raise error(f"is past the limit of {MAX_EXPRESSIONS:,} expressions in a file.")
        if len(expression) > MAX_EXPRESSION_LENGTH:
            raise error(f"is longer than the limit of {MAX_EXPRESSION_LENGTH} characters.")

        try:
            tree = ast.parse(expression, mode="eval")
            if isinstance(tree.body, ast.Name):  # A lone name may stand for a list or a word.
                return self.look_up(tree.body.id, node, field)
            if not all(map(_is_arithmetic, ast.walk(tree))):
                raise error(_NOT_ARITHMETIC)
            evaluator = simpleeval.SimpleEval(_OPERATORS, _FUNCTIONS, names=operand)
            return float(evaluator.eval(expression, tree.body))
        except LineError:
            raise  # It is a ValueError, but already says what is wrong and where.
        except (SyntaxError, simpleeval.InvalidExpression):
            raise error(_NOT_ARITHMETIC) from None
        except OverflowError:
            raise error("is too large. The result must be below 1e308.") from None
        except (RecursionError, MemoryError):
            raise error("is nested too deeply. Split it into several variables.") from None
        except (ArithmeticError, ValueError, TypeError) as cause:
            raise error(f"cannot be computed: {cause}.") from None

    def _count_values(self, count: int, node: Node, field: str) -> None:
        self.usage.values += count
        if self.usage.values > MAX_VALUES:
            message = f"{field} expands to more values than the limit of {MAX_VALUES:,}."
            raise LineError(node.line, message)


def _is_arithmetic(node: ast.AST) -> bool:
    if isinstance(node, ast.Constant):
        return is_number(node.value)
    return isinstance(node, _SYNTAX)


def override_variables(root: Node, overrides: Mapping[str, object]) -> None:
    """Give variables new values, in every stage that defines them.

    A variable's node is changed in place, so that its aliases follow it. If the variable is itself
    an alias, it gets a new node, and the variable that it pointed to keeps its value.
    """
    names: set[str] = set()
    seen: set[Node] = set()
    for stage, name in _variables(root):
        node = stage.entries[name]
        if name in overrides:
            replacement = _as_node(overrides[name], node.line)
            is_alias = node in seen  # An alias shares the node of an earlier variable.
            if is_alias:
                stage.entries[name] = replacement
            else:
                node.value = replacement.value
                node.tag = None
        names.add(name)
        seen.add(node)

    for name in overrides:
        if name not in names:
            advice = suggest(str(name), names)
            raise LineError(root.line, f"variables= names the unknown variable {name!r}. {advice}")


def _variables(stage: Node) -> Iterator[tuple[Node, str]]:
    """Yield the name of each variable, in the order of the file, with the stage that defines it."""
    for key, item in stage.entries.items():
        if item.is_stage:
            yield from _variables(item)
        elif not is_modifiers_key(key):
            yield stage, key


def _as_node(value: object, line: int) -> Node:
    if isinstance(value, Mapping):
        return Node({str(key): _as_node(item, line) for key, item in value.items()}, line)
    if isinstance(value, list | tuple):
        return Node([_as_node(item, line) for item in value], line)
    return Node("" if value is None else str(value), line)
