"""Lists what users' programs can depend on, and compares it with the last release's record.

A surface maps each subject to a set of facts. For a function, `name` is a parameter that can be
passed by keyword, `name@0` one that can be passed first, and `name?` one that can be left out.
For a protobuf message, a fact is a field with its number and type. Adding a subject or a fact
breaks nothing. Losing one needs an entry in the changelog.

Run this file at a release, to renew the record. docs/development.md has the steps.
"""

import ast
import contextlib
import http.client
import importlib
import inspect
import pkgutil
import re
import tempfile
from pathlib import Path

import trustme
import typer
from google.protobuf.descriptor_pb2 import FileDescriptorProto

import tensortable as tt
from tensortable_cli.main import app, run
from tensortable_core import proto
from tensortable_core.errors import Reason
from tensortable_server import Cluster, Server
from tests.support.cluster import Etcd

MODULES = ("tensortable", "tensortable.aio", "tensortable_server")
RELEASED = Path(__file__).with_name("released")
# The checkout whose code is imported.
ROOT = Path(tt.__file__).parents[2]
_ANY_PORT = "127.0.0.1:0"
_WORD = re.compile(r"[\w-]+")
_SPECIAL_METHODS = {"__enter__", "__exit__", "__aenter__", "__aexit__", "__len__", "__iter__"}


def python(*modules):
    """The modules' public names, their classes' members, and the parameters of each."""
    surface = {}
    for module in map(importlib.import_module, modules):
        for name in module.__all__:
            subject, value = f"{module.__name__}.{name}", getattr(module, name)
            surface[subject] = _parameters(value)
            if inspect.isclass(value):
                for member in _members(value):
                    surface[f"{subject}.{member}"] = _parameters(getattr(value, member, None))
    return surface


def _members(cls):
    names = set()
    for base in cls.__mro__:
        if base.__module__.startswith("tensortable"):
            names |= {*vars(base), *inspect.get_annotations(base)}
            names |= {
                node.attr
                for node in ast.walk(ast.parse(inspect.getsource(base)))
                if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            }
    return {name for name in names if not name.startswith("_") or name in _SPECIAL_METHODS}


def _parameters(value):
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return set()
    facts = set()
    parameters = [it for it in inspect.signature(value).parameters.values() if it.name != "self"]
    for position, it in enumerate(parameters):
        if it.kind in (it.POSITIONAL_OR_KEYWORD, it.KEYWORD_ONLY):
            facts.add(it.name)
        if it.kind in (it.POSITIONAL_OR_KEYWORD, it.POSITIONAL_ONLY, it.VAR_POSITIONAL):
            facts.add(f"{it.name}@{position}")
        if it.default is not it.empty:
            facts.add(f"{it.name}?")
    return facts


def commands():
    """Each command with its flags and their variables, and every variable that the code names."""
    surface = dict(_commands("tensortable", typer.main.get_command(app)))
    for package in ("cli", "client", "server", "core"):
        for file in (ROOT / package).rglob("*.py"):
            variables = re.findall(r'"(TENSORTABLE_[A-Z_]+)"', file.read_text("utf-8"))
            surface |= {variable: set() for variable in variables}
    return surface


def _commands(path, command):
    arguments = [it for it in command.params if it.param_type_name == "argument"]
    facts = {f"{it.name}@{position}" for position, it in enumerate(arguments)}
    for option in (it for it in command.params if it not in arguments):
        facts |= {*option.opts, *option.secondary_opts, *filter(None, [option.envvar])}
    yield path, facts
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from _commands(f"{path} {name}", subcommand)


def wire():
    """The RPCs, messages and enums of tensortable.v1, and the errors' reasons."""
    surface = {"Reason": set(map(str, Reason))}
    for module in pkgutil.iter_modules(proto.__path__):
        file = importlib.import_module(f"{proto.__name__}.{module.name}").DESCRIPTOR
        if file.package != "tensortable.v1":
            continue
        described = FileDescriptorProto()
        file.CopyToProto(described)
        surface |= _types("", described.message_type, described.enum_type)
        for service in described.service:
            surface[service.name] = {
                f"{it.name}({_short(it.input_type)}{'...' * it.client_streaming})"
                f"->{_short(it.output_type)}{'...' * it.server_streaming}"
                for it in service.method
            }
    return surface


def _types(prefix, messages, enums):
    for enum in enums:
        yield prefix + enum.name, {f"{it.name}={it.number}" for it in enum.value}
    for message in messages:
        yield prefix + message.name, set(map(_field, message.field))
        yield from _types(f"{prefix}{message.name}.", message.nested_type, message.enum_type)


def _field(field):
    kind = _short(field.type_name) or field.Type.Name(field.type).removeprefix("TYPE_").lower()
    return f"{field.name}={field.number}:{kind}{'[]' * (field.label == field.LABEL_REPEATED)}"


def _short(type_name):
    return type_name.removeprefix(".tensortable.v1.")


def metrics():
    """The metrics and their labels, from a server that has been used and a secured one."""
    with tempfile.TemporaryDirectory() as name:
        pem, tokens, data_dir = (Path(name, it) for it in ("pem", "tokens", "data"))
        trustme.CA().issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(pem)
        run(["token", "--tokens", str(tokens), "--grant", "*=read"])
        with (
            Server(tls_cert=pem, tls_key=pem, tokens=tokens, metrics_listen=_ANY_PORT) as secured,
            Server(data_dir=data_dir, metrics_listen=_ANY_PORT) as used,
            tt.connect(used.address) as client,
        ):
            with contextlib.suppress(tt.NotFoundError):
                client.create_table("t", key_dtype="int64", value_dtype="int64").find(1)
            return _scrape(secured) | _scrape(used)


def node_metrics(etcd_url):
    """The metrics that only a node of a cluster has."""
    with Server(cluster=Cluster(etcd=etcd_url), metrics_listen=_ANY_PORT) as node:
        return {name: labels for name, labels in _scrape(node).items() if "_cluster_" in name}


def _scrape(server):
    with contextlib.closing(http.client.HTTPConnection(server.metrics_address)) as connection:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    surface = {name: set() for name in re.findall(r"^# TYPE (tensortable_\w+)", text, re.M)}
    for name, labels in re.findall(r"^(tensortable_\w+)\{(.*)\}", text, re.M):
        surface.setdefault(name, set()).update(re.findall(r'(\w+)="', labels))
    return surface


def released(part):
    """One part of the last release's surface."""
    lines = (RELEASED / f"{part}.txt").read_text("utf-8").splitlines()
    return {subject: set(facts.split()) for subject, facts in (it.split(":", 1) for it in lines)}


def unannounced(old, new, changelog=None):
    """What `old` has and `new` lacks, unless one entry under "Removed or renamed" names it.

    The entry must have in backticks the last word of the subject, and the fact's own name.
    """
    changelog = changelog or (ROOT / "CHANGELOG.md").read_text("utf-8")
    unreleased = _section(changelog, "## Unreleased")
    entries = re.split(r"^- ", _section(unreleased, "### Removed or renamed"), flags=re.M)
    announced = [_code_words(entry) for entry in entries]

    def is_announced(subject, fact=""):
        names = {_WORD.findall(subject)[-1], *_WORD.findall(fact)[:1]}
        return any(names <= words for words in announced)

    losses = [(subject,) for subject in old.keys() - new.keys()]
    losses += [(it, fact) for it in old.keys() & new.keys() for fact in old[it] - new[it]]
    return sorted(": ".join(lost) for lost in losses if not is_announced(*lost))


def _section(text, heading):
    """The text under a heading, up to the next heading of that level."""
    return text.partition(heading)[2].partition(f"\n{heading.split()[0]} ")[0]


def _code_words(markdown):
    code = re.findall(r"```.*?```|`[^`]+`", markdown, re.DOTALL)
    return set(_WORD.findall(" ".join(code)))


def _documented(surface):
    """Drops the members that no page mentions, and the constructors that no page calls."""
    text = "".join(it.read_text("utf-8") for it in [ROOT / "README.md", *ROOT.glob("docs/*.md")])
    words, kept = _code_words(text) | _SPECIAL_METHODS, {}
    for subject, facts in surface.items():
        owner, name = subject.split(".")[-2:]
        if name[0].isupper():
            kept[subject] = facts if re.search(rf"\b{name}\(", text) else set()
        elif name in words or not owner[0].isupper():
            kept[subject] = facts
    return kept


def _record():
    with tempfile.TemporaryDirectory() as folder, Etcd(Path(folder)) as etcd:
        parts = {
            "python": _documented(python(*MODULES)),
            "torch": _documented(python("tensortable.torch")),
            "tensorflow": _documented(python("tensortable.tensorflow")),
            "commands": commands(),
            "wire": wire(),
            "metrics": metrics(),
            "node_metrics": node_metrics(etcd.url),
        }
    for part, surface in parts.items():
        lines = (" ".join([f"{it}:", *sorted(surface[it])]) + "\n" for it in sorted(surface))
        (RELEASED / f"{part}.txt").write_text("".join(lines), "utf-8")


if __name__ == "__main__":
    _record()
