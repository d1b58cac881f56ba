"""Writes the API reference, docs/api.md and docs/api/, from the signatures and docstrings in the source.

`make api` runs it. The pages are plain Markdown and are committed, so that they can be read in the repository too.
The source is parsed and not imported, so no extra has to be installed.
"""

import ast
import copy
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).parent.parent
MODULES = ("activity", "workflow", "testing", "otel", "console", "django", "outbox")
# The pages for what `clockout` itself exports. A name goes on the page that lists the place where it is defined.
GROUPS = {
    "app": ("Apps, activities and workflows", ("clockout._app", "clockout._execute")),
    "clients": ("Clients and handles", ("clockout._client",)),
    "models": ("Models and reports", ("clockout._core.models", "clockout._core.reports", "clockout._fleet")),
    "errors": ("Errors", ("clockout._core.errors",)),
}
# Users are given these and never construct them, so their constructors are left out.
MADE_BY_CLOCKOUT = {
    *("Activity", "Workflow", "TaskHandle", "RunHandle", "AsyncTaskHandle", "AsyncRunHandle"),
    *("Child", "OtherRun", "Run", "Queue", "Backend"),
}
WIDTH = 88
MARK = "<!-- `make api` writes this page from the docstrings. Edit those. -->"
INTRODUCTION = """\
Every name on this page is public, and every other module is private. [The reference](reference.md) has the options of
activities and workflows, the commands and the limits.

In a signature, a `Duration` is seconds or a `timedelta`. A `Moment` is a `datetime` with a time zone, or a `Duration`
that says how long ago. `P` stands for the parameters of your function, and `R` for its result."""
EXPLAINED_ALIASES = {"Duration", "Moment"}

Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass
class Source:
    """What defines one name: a class, an assignment, or a function after its overloads."""

    module: str
    statements: list[ast.stmt]
    # For an assignment, the string that follows it.
    doc: str = ""

    @property
    def node(self) -> ast.stmt:
        return self.statements[-1]


@dataclass
class Entry:
    """One heading of the reference."""

    name: str
    signature: str
    doc: str
    is_class: bool = False
    parameters: list[str] = field(default_factory=list)
    attributes: list[str] = field(default_factory=list)
    members: list["Entry"] = field(default_factory=list)
    # For the async form of a method, the name of the blocking method, which has the docstring.
    same_as: str = ""

    @property
    def heading(self) -> str:
        """`workflow.Child` and `workflow.child` need different anchors."""
        return f"class `{self.name}`" if self.is_class else f"`{self.name}`"


# Finding what a name stands for


@cache
def parsed(module: str) -> ast.Module:
    path = ROOT.joinpath(*module.split("."))
    return ast.parse((path / "__init__.py" if path.is_dir() else path.with_suffix(".py")).read_text())


def defined_in(module: str, body: list[ast.stmt]) -> dict[str, Source]:
    found: dict[str, Source] = {}
    for node, following in pairwise([*body, None]):
        match node:
            case ast.If() | ast.Try():
                found |= defined_in(module, node.body)
            case ast.ImportFrom(names=names):
                for it in names:
                    found[it.asname or it.name] = Source(module, [ast.ImportFrom(node.module, [it], 0)])
            case ast.Import(names=names):
                found |= {it.asname: Source(module, [ast.Import([it])]) for it in names if it.asname}
            case ast.FunctionDef(name=name) | ast.AsyncFunctionDef(name=name) | ast.ClassDef(name=name):
                if not is_decorated(node, f"{name}.setter"):
                    found.setdefault(name, Source(module, [])).statements.append(node)
            case ast.Assign(targets=[ast.Name(id=name)]) | ast.AnnAssign(target=ast.Name(id=name)):
                found[name] = Source(module, [node], ast.get_docstring(ast.Module([following], [])) or "")
    return found


@cache
def names_of(module: str) -> dict[str, Source]:
    return defined_in(module, parsed(module).body)


def find(module: str, expression: ast.expr) -> Source | None:
    """Follow a name, or `module.name`, through imports to its definition. An outside name ends at its import."""
    match expression:
        case ast.Name(id=name):
            source = names_of(module).get(name)
        case ast.Attribute(value=ast.Name() as owner, attr=name):
            inner = (source := find(module, owner)) and imported_module(source)
            return find(inner, ast.Name(name)) if inner else None
        case _:
            return None
    if source and isinstance(source.node, ast.ImportFrom) and source.node.module.startswith("clockout"):
        return source if imported_module(source) else find(source.node.module, ast.Name(source.node.names[0].name))
    return source


def imported_module(source: Source) -> str | None:
    if not isinstance(source.node, ast.ImportFrom):
        return None
    name = f"{source.node.module}.{source.node.names[0].name}"
    return name if ROOT.joinpath(*name.split(".")).with_suffix(".py").exists() else None


def is_decorated(node: ast.stmt, name: str) -> bool:
    return any(ast.unparse(it).partition("(")[0].endswith(name) for it in getattr(node, "decorator_list", ()))


@cache
def exports(module: str) -> dict[str, Source]:
    """Without the modules among them."""
    sources = {name: find(module, ast.Name(name)) for name in ast.literal_eval(names_of(module)["__all__"].node.value)}
    return {name: source for name, source in sources.items() if not imported_module(source)}


def is_public(source: Source) -> bool:
    modules = ("clockout", *(f"clockout.{it}" for it in MODULES))
    return any(source is it for module in modules for it in exports(module).values())


def ancestry(source: Source) -> tuple[list[Source], list[str]]:
    """A class with its private bases, whose members count as its own; and the names of its other bases."""
    own, others = [source], []
    for written in source.node.bases:
        base = find(source.module, written.value if isinstance(written, ast.Subscript) else written)
        if base and isinstance(base.node, ast.ClassDef) and not is_public(base):
            inherited, further = ancestry(base)
            own, others = own + inherited, others + further
        else:
            others.append(written.attr if isinstance(written, ast.Attribute) else shown(source.module, written))
    return own, others


def members_of(source: Source) -> dict[str, Source]:
    classes, _ = ancestry(source)
    return {name: it for kind in reversed(classes) for name, it in defined_in(kind.module, kind.node.body).items()}


# Signatures


class InPublicWords(ast.NodeTransformer):
    """Spells out the aliases, constants and protocols in an expression, since users cannot import them."""

    def __init__(self, module: str) -> None:
        self.module = module

    def visit_Constant(self, node: ast.Constant) -> ast.expr:
        return self.visit(ast.parse(node.value, mode="eval").body) if isinstance(node.value, str) else node

    def visit_Subscript(self, node: ast.Subscript) -> ast.expr:
        if ast.unparse(node.value) == "Annotated":
            return self.visit(node.slice.elts[0])
        return node if ast.unparse(node.value) == "Literal" else self.generic_visit(node)

    def visit_Attribute(self, node: ast.Attribute) -> ast.expr:
        return self.visit_Name(node) if find(self.module, node) else self.generic_visit(node)

    def visit_Name(self, node: ast.Name | ast.Attribute) -> ast.expr:
        if not (source := find(self.module, node)):
            return node
        match source.node:
            case ast.ImportFrom(names=[alias]) | ast.Import(names=[alias]):
                return ast.Name(alias.name)
            case ast.Assign(value=ast.Constant() as constant):
                return constant
            case ast.Assign(value=ast.Call(func=ast.Name(id="TypeVar"), keywords=[ast.keyword("bound", bound)])):
                return ast.Name(shown(source.module, bound))
            case ast.Assign(value=ast.Call(), targets=[target]):
                return ast.Name(target.id.strip("_").removesuffix("_co"))
            case ast.Assign(value=value, targets=[target]):
                return target if target.id in EXPLAINED_ALIASES else ast.Name(shown(source.module, value))
            case ast.ClassDef() if not is_public(source) and (call := members_of(source).get("__call__")):
                return ast.Name(f"Callable[..., {shown(call.module, call.node.returns)}]")
            case ast.ClassDef(name=name):
                return ast.Name(name)
        return node


def shown(module: str, expression: ast.expr) -> str:
    return ast.unparse(InPublicWords(module).visit(copy.deepcopy(expression))).replace("'", '"')


def declared(module: str, name: str, annotation: ast.expr | None, default: ast.expr | None = None) -> str:
    text = f"{name}: {shown(module, annotation)}" if annotation else name
    match default:
        case None:
            return text
        case ast.Call():
            return f"{text} = ..."
        case ast.Constant():
            return f"{text} = {ast.unparse(default)}".replace("'", '"')
    value = shown(module, default)
    return f"{text} = {'...' if value.isupper() else value}"  # A name in capitals is a private marker for "not given".


def keywords_of(module: str, function: Function) -> list[str]:
    """What `**options: Unpack[...]` stands for."""
    match function.args.kwarg:
        case ast.arg(annotation=ast.Subscript(value=ast.Name(id="Unpack"), slice=keywords)):
            members = members_of(find(module, keywords)).items()
            return [declared(it.module, name, it.node.annotation) for name, it in members]
    return []


def signature(module: str, function: Function, name: str) -> str:
    given = function.args
    positional = [*given.posonlyargs, *given.args]
    defaults = [None] * (len(positional) - len(given.defaults)) + given.defaults
    parts = [declared(module, it.arg, it.annotation, value) for it, value in zip(positional, defaults, strict=True)]
    if given.posonlyargs:
        parts.insert(len(given.posonlyargs), "/")
    if positional and positional[0].arg in ("self", "cls"):
        del parts[: 2 if len(given.posonlyargs) == 1 else 1]
    if given.vararg:
        parts.append(declared(module, f"*{given.vararg.arg}", given.vararg.annotation))
    elif given.kwonlyargs:
        parts.append("*")
    for it, value in zip(given.kwonlyargs, given.kw_defaults, strict=True):
        parts.append(declared(module, it.arg, it.annotation, value))
    if it := given.kwarg:
        parts.append(declared(module, f"**{it.arg}", None if keywords_of(module, function) else it.annotation))

    start = (
        name if function.name == "__init__" else f"{'async ' * isinstance(function, ast.AsyncFunctionDef)}def {name}"
    )
    end = "" if function.name == "__init__" else f" -> {shown(module, function.returns)}"
    if is_decorated(function, "contextmanager"):
        end = re.sub(r"-> (Async)?Iterator", r"-> Abstract\1ContextManager", end)
    line = f"{start}({', '.join(parts)}){end}"
    return (
        line
        if len(line) <= WIDTH or not parts
        else "\n".join([f"{start}(", *(f"    {it}," for it in parts), f"){end}"])
    )


def parameters_of(function: Function) -> list[str]:
    given = function.args
    every = [*given.posonlyargs, *given.args, given.vararg, *given.kwonlyargs, given.kwarg]
    return [it.arg for it in every if it and it.arg not in ("self", "cls")]


# Entries


def function_entry(name: str, source: Source) -> Entry:
    module, function = source.module, source.node
    doc = next(filter(None, map(ast.get_docstring, reversed(source.statements))), "")
    if is_decorated(function, "property"):
        return Entry(name, declared(module, function.name, function.returns), doc)
    forms = source.statements[:-1] or [function]
    lines = list(dict.fromkeys(signature(module, it, function.name) for it in forms))
    if keywords := dict.fromkeys(keyword for it in forms for keyword in keywords_of(module, it)):
        lines += ["", f"# The keywords of **{function.args.kwarg.arg}, each of which may be left out:", *keywords]
    return Entry(
        name,
        "@staticmethod\n" * is_decorated(function, "staticmethod") + "\n".join(lines),
        doc,
        parameters=parameters_of(function),
    )


def awaited_entry(name: str, module: str, method: ast.Attribute) -> Entry:
    """For `cancel = awaited(TaskHandle.cancel, ...)`."""
    blocking = function_entry(name, members_of(find(module, method.value))[method.attr])
    blocking.signature, blocking.same_as = f"async {blocking.signature}", name.removeprefix("Async")
    return blocking


def class_entry(name: str, source: Source) -> Entry:
    kind, (_, bases) = source.node, ancestry(source)
    if "Refused" in bases:  # That is a `ClockoutError` too.
        bases = [it for it in bases if it != "ClockoutError"]
    first_line = f"class {kind.name}({', '.join(bases)})" if bases else f"class {kind.name}"
    entry = Entry(name, first_line, ast.get_docstring(kind) or "", is_class=True)
    fields, described, constructor = [], [], ""
    for member, it in members_of(source).items():
        match it.node:
            case ast.FunctionDef(name="__init__") if it.node in kind.body and kind.name not in MADE_BY_CLOCKOUT:
                constructor, entry.parameters = signature(it.module, it.node, kind.name), parameters_of(it.node)
            case _ if member.startswith("_"):
                pass
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                entry.members.append(function_entry(f"{name}.{member}", it))
            case ast.Assign(value=ast.Call(func=ast.Name(id="awaited"), args=[method, _])):
                entry.members.append(awaited_entry(f"{name}.{member}", it.module, method))
            case ast.AnnAssign(annotation=annotation, value=default):
                entry.attributes.append(member)
                fields.append(f"    {declared(it.module, member, annotation, default)}")
                described += [f"    {member}: {' '.join(it.doc.split())}"] * bool(it.doc)
    if fields:
        entry.signature = "\n".join([f"{entry.signature}:", *fields])
    if constructor:
        entry.signature = f"{entry.signature}\n\n{constructor}" if fields or bases else f"class {constructor}"
    if described:
        entry.doc = "\n".join([entry.doc, "", "Attributes:", *described])
    return entry


def entry_for(name: str, source: Source) -> Entry:
    if isinstance(source.node, ast.ClassDef):
        return class_entry(name, source)
    if isinstance(source.node, Function):
        return function_entry(name, source)
    return Entry(
        name, declared(source.module, name.partition(".")[2], getattr(source.node, "annotation", None)), source.doc
    )


@dataclass
class Page:
    file: str
    title: str
    introduction: str
    entries: list[Entry]


def pages() -> Iterator[Page]:
    for file, (title, homes) in GROUPS.items():
        ours = {name: it for name, it in exports("clockout").items() if it.module.startswith(homes)}
        order = sorted(
            ours,
            key=lambda name: (
                name not in ("App", "Client"),
                name.startswith("Async"),
                ours[name].module,
                ours[name].node.lineno,
            ),
        )
        yield Page(file, title, "Import these names from `clockout`.", [entry_for(name, ours[name]) for name in order])
    for short in MODULES:
        module = f"clockout.{short}"
        ours = exports(module)
        order = sorted(ours, key=lambda name: (ours[name].module != module, ours[name].module, ours[name].node.lineno))
        entries = [entry_for(f"{short}.{name}", ours[name]) for name in order]
        yield Page(short, f"Module `{module}`", as_markdown(ast.get_docstring(parsed(module))), entries)


# Markdown

SECTION = re.compile(r"^(Args|Attributes|Raises|Returns|Yields|Examples?):\n((?:(?: {4}.*)?(?:\n|\Z))+)", re.MULTILINE)


def as_markdown(doc: str) -> str:
    """A docstring is Markdown already, but for its sections."""

    def section(found: re.Match[str]) -> str:
        title, body = found[1], textwrap.dedent(found[2]).strip()
        if title in ("Args", "Attributes", "Raises"):
            body = re.sub(r"(?m)^(\S[^:\n]*):", lambda item: f"- `{item[1].replace('`', '')}`:", body)
            body = re.sub(r"(?m)^ +", "  ", body)
        return f"**{'Arguments' if title == 'Args' else title}**\n\n{body}\n\n"

    return SECTION.sub(section, doc).strip()


def anchor(heading: str) -> str:
    return re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")


def summary(entry: Entry) -> str:
    return " ".join(entry.doc.partition("\n\n")[0].split())


def blocks(entry: Entry, level: int) -> Iterator[str]:
    yield f"{'#' * level} {entry.heading}"
    yield f"```python\n{entry.signature}\n```"
    if entry.same_as:
        yield f"{summary(entry)} See [`{entry.same_as}`](#{anchor(entry.same_as)})."
    elif entry.doc:
        yield as_markdown(entry.doc)
    for member in entry.members:
        yield from blocks(member, level + 1)


def files() -> dict[Path, str]:
    """The text of each page, under its path."""
    made, index = {}, ["# The Python API", MARK, INTRODUCTION]
    for page in pages():
        body = [block for entry in page.entries for block in blocks(entry, 2)]
        made[ROOT / f"docs/api/{page.file}.md"] = [f"# {page.title}", MARK, page.introduction, *body]
        rows = [
            f"- [`{it.name}`](api/{page.file}.md#{anchor(it.heading)}): {summary(it)}".strip() for it in page.entries
        ]
        index += [f"## {page.title}", "\n".join(rows)]
    return {path: "\n\n".join(parts) + "\n" for path, parts in {ROOT / "docs/api.md": index, **made}.items()}


if __name__ == "__main__":
    (ROOT / "docs/api").mkdir(exist_ok=True)
    for path, text in files().items():
        path.write_text(text)
