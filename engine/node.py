"""A node is a typed function. Its signature gives validation, the API's schema and the reference docs."""

import hashlib
import inspect
import re
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Generic, Literal, Self, TypeVar, Union, get_args, get_origin, get_type_hints

from latentloom.engine.context import Context
from latentloom.engine.events import Saved
from latentloom.engine.inputs import Choice, File, Flag, Float, Int, Kind, Socket, Text

T = TypeVar("T")
REQUIRED = inspect.Parameter.empty
PLAIN_KINDS: dict[object, Kind] = {int: Int(), float: Float(), str: Text(), bool: Flag()}


@dataclass(frozen=True)
class Hardware:
    name: str
    type: str
    index: int | None
    memory_total: int
    memory_free: int


class Service(ABC):
    """Something costly that outlives a run, such as a device with models on it. A node asks for it by its type."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Whatever about it can change a node's result."""

    @abstractmethod
    def release(self) -> None:
        """Give back the memory that it holds."""

    def warm_up(self) -> None:  # noqa: B027
        """Do now, while nobody waits, what its first use would have to."""

    def hardware(self) -> list[Hardware]:
        return []

    def needs_restart(self, error: Exception) -> bool:
        """Whether an error says more about this process than about the job, so that a fresh process may succeed."""
        return False


class Task(ABC, Generic[T]):
    """What a node returns in place of its result, if that is made sooner together with other jobs' results."""

    @property
    @abstractmethod
    def likeness(self) -> Hashable:
        """Tasks with the same can run together."""

    @property
    @abstractmethod
    def room(self) -> int:
        """How many others it is worth running with this one."""

    @abstractmethod
    def run(self, others: Sequence[Self]) -> Sequence[T]:
        """Its own result, and then theirs."""


@dataclass(frozen=True)
class Input:
    kind: Kind
    default: object = REQUIRED


@dataclass(frozen=True)
class Output:
    name: str
    socket: str


@dataclass(frozen=True, eq=False)
class NodeType:
    name: str
    aliases: tuple[str, ...]
    category: str
    function: Callable[..., Any]
    inputs: Mapping[str, Input]
    provided: Mapping[str, type]  # parameters that the executor fills: the context and services
    outputs: tuple[Output, ...]
    returns: Any
    check: Callable[[Mapping[str, Any]], object] | None
    runs_early: bool
    unaffected_by: Mapping[int, tuple[str, ...]]
    batches_over: tuple[str, ...]
    hands_on: str | None
    version: str

    @property
    def is_output(self) -> bool:
        return self.returns is Saved

    @property
    def description(self) -> str:
        return inspect.getdoc(self.function) or ""

    @cached_property
    def services(self) -> tuple[type, ...]:
        return tuple(kind for kind in self.provided.values() if kind is not Context)

    def output_index(self, output: int | str) -> int | None:
        names = [one.name.lower() for one in self.outputs]
        if isinstance(output, str):
            return names.index(output.lower()) if output.lower() in names else None
        return output if 0 <= output < len(names) else None

    def each_output(self, result: Any) -> tuple[Any, ...]:
        return tuple(result) if len(self.outputs) > 1 else (result,)


Registry = Mapping[str, NodeType]


def node(
    name: str,
    *aliases: str,
    category: str,
    outputs: Iterable[str] = (),
    check: Callable[[Mapping[str, Any]], object] | None = None,
    runs_early: bool = False,
    unaffected_by: Mapping[int, tuple[str, ...]] | None = None,
    more_inputs: Mapping[str, Input] | None = None,
    batches_over: tuple[str, ...] = (),
    hands_on: str | None = None,
) -> Callable[[Callable[..., Any]], NodeType]:
    """Declare a node.

    `outputs` names the results, which otherwise go by their types. `check` sees the typed-in values during validation,
    and raises ValueError if they do not go together. `runs_early` is for a node that is quick, returns little and may
    find a mistake: it runs before the slow ones. `unaffected_by` lists, for an output's index, the inputs that
    cannot change it, so that what follows it stays cached. `more_inputs` go to the function's ** parameter. A node
    that returns a `Task` names in `batches_over` the inputs in which the others of a batch may differ from it.
    A node that saves may name in `hands_on` an input that is also its output.
    """

    def declare(function: Callable[..., Any]) -> NodeType:
        hints = get_type_hints(function, include_extras=True)
        returns = hints.pop("return")
        returns = get_args(returns)[0] if get_origin(returns) is Task else returns
        provided = {key: hint for key, hint in hints.items() if _is_provided(hint)}
        inputs = {
            key: _input(_kind(hints[key]), parameter.default)
            for key, parameter in inspect.signature(function).parameters.items()
            if key not in provided and parameter.kind != parameter.VAR_KEYWORD
        } | dict(more_inputs or {})
        results = () if returns is Saved else get_args(returns) if get_origin(returns) is tuple else (returns,)
        sockets = [str(_kind(result).socket) for result in results]
        named = tuple(map(Output, outputs or sockets, sockets))
        if hands_on:
            named = (Output(hands_on, str(inputs[hands_on].kind.socket)),)
        return NodeType(
            name,
            aliases,
            category,
            function,
            inputs,
            provided,
            named,
            returns,
            check,
            runs_early,
            unaffected_by or {},
            batches_over,
            hands_on,
            _version(function),
        )

    return declare


def registry_of(node_types: Iterable[NodeType]) -> dict[str, NodeType]:
    registry: dict[str, NodeType] = {}
    for node_type in node_types:
        for name in (node_type.name, *node_type.aliases):
            if registry.setdefault(name, node_type) is not node_type:
                raise ValueError(f"there is already a node called {name}")
    return registry


def nodes_in(*modules: ModuleType) -> list[NodeType]:
    return [value for module in modules for value in vars(module).values() if isinstance(value, NodeType)]


def _is_provided(hint: object) -> bool:
    return isinstance(hint, type) and issubclass(hint, Context | Service)


def _input(kind: Kind, default: object) -> Input:
    return Input(kind, kind.usual if isinstance(kind, File) and kind.usual else default)


def _kind(hint: Any) -> Kind:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        (wanted,) = (argument for argument in arguments if argument is not NoneType)
        return _kind(wanted)
    if origin is Annotated:
        return next(extra for extra in arguments if isinstance(extra, Kind))
    if origin is Literal:
        return Choice(arguments)
    return PLAIN_KINDS.get(hint) or Socket(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", hint.__name__).upper())


def _version(function: Callable[..., Any]) -> str:
    """A digest of the function's whole file, since its helpers matter too."""
    try:
        lines, _ = inspect.findsource(function)
    except OSError:
        return secrets.token_hex(16)  # typed at a prompt, so no other process can have the same code
    return hashlib.sha256("".join([function.__qualname__, *lines]).encode()).hexdigest()
