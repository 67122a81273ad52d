import re
import shlex
import tomllib
from typing import get_args

import pytest
import typer
from pydantic import BaseModel, ValidationError
from support import REPOSITORY

from ocuflow.cli import app
from ocuflow.inference.model import COLUMNS
from ocuflow.inference.patients import PATIENTS_END, PATIENTS_START
from ocuflow.pipeline.config import Config, read_yaml

PAGES = [REPOSITORY / "README.md", REPOSITORY / "CHANGELOG.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
CLI = typer.main.get_command(app)
SHELL_OPERATOR = re.compile(r"[|&;<>()]+")


def read_page(name):
    return (REPOSITORY / "docs" / name).read_text()


def code_blocks(text, language):
    return re.findall(rf"(?ms)^ *```{language}\n(.*?)^ *```", text)


def code_spans(text):
    """Return what stands between single backticks, outside the code blocks."""
    prose = re.sub(r"(?s)```.*?```", "", text)
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose)]


def calls_in(script):
    """Yield the arguments of each call of `ocuflow` in a shell script."""
    for line in script.replace("\\\n", " ").splitlines():
        for call in re.findall(r"(?:^|&&|;|\|) *ocuflow (?=(.*))", line):
            lexer = shlex.shlex(call, posix=True, punctuation_chars=True)
            lexer.whitespace_split = True
            arguments = []
            for word in lexer:
                if SHELL_OPERATOR.fullmatch(word):
                    break
                arguments.append(word)
            yield arguments


def mistakes_in(arguments, is_whole):
    """Return what the command line would refuse in a call. Prose need not give the whole of one."""
    command = CLI
    words = list(arguments)
    while hasattr(command, "commands") and words and re.fullmatch(r"[a-z][a-z-]*", words[0]):
        name = words.pop(0)
        if name not in command.commands:
            return [f"no command {name}"]
        command = command.commands[name]

    given = {word.partition("=")[0] for word in words if word.startswith("--")}
    known = {"--help"}
    mistakes = []
    for parameter in command.params:
        known.update(parameter.opts, parameter.secondary_opts)
        is_needed = is_whole and parameter.required and parameter.param_type_name == "option"
        if is_needed and given.isdisjoint([*parameter.opts, "--help"]):
            mistakes.append(f"missing {parameter.opts[0]}")
    return mistakes + [f"no option {option}" for option in sorted(given - known)]


def command_names(group, prefix):
    for name, command in group.commands.items():
        if command.hidden:
            continue
        if hasattr(command, "commands"):
            yield from command_names(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}"


def keys_of(annotation):
    """Yield the keys of every schema within a type."""
    for argument in get_args(annotation):
        yield from keys_of(argument)
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        for key, field in annotation.model_fields.items():
            yield key
            yield from keys_of(field.annotation)


def test_the_diagram_of_layers_is_the_import_contract():
    [diagram] = code_blocks(read_page("architecture.md"), "layers")
    contracts = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    [contract] = [contract for contract in contracts if contract["type"] == "layers"]
    assert [line.split("  ")[0] for line in diagram.splitlines()] == contract["layers"]
    assert contract["exhaustive"]
    assert "ignore_imports" not in contract


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_a_page_and_a_heading(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text())
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("cd eyes && ocuflow data add a b --format table --no-tasks > log  # --later", []),
        ("ocuflow data ad a b", ["no command ad"]),
        ("ocuflow export odir --to 'a folder' | tee --append log", ["missing --out", "no option --to"]),
    ],
)
def test_a_wrong_call_in_a_page_would_be_noticed(line, expected):
    [arguments] = calls_in(line)
    assert mistakes_in(arguments, is_whole=True) == expected


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_call_names_a_real_command_and_real_options(page):
    text = page.read_text()
    for script in code_blocks(text, "sh"):
        for arguments in calls_in(script):
            assert not mistakes_in(arguments, is_whole=True), arguments
    for span in code_spans(text):
        for arguments in calls_in(span):
            assert not mistakes_in(arguments, is_whole=False), span


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_of_params_have_real_keys_and_values(page):
    for block in code_blocks(page.read_text(), "yaml"):
        example = read_yaml(block)
        if not isinstance(example, dict) or not example.keys() <= Config.model_fields.keys():
            continue  # it shows another file
        try:
            Config.model_validate(example)
        except ValidationError as failure:
            for error in failure.errors():  # an example may leave out keys, and the entries that it names
                is_reference = not error["loc"] and "unknown name" in error["msg"]
                assert error["type"] == "missing" or is_reference, error


def test_every_command_is_listed():
    page = read_page("commands.md")
    assert [name for name in command_names(CLI, "ocuflow") if not re.search(f"`{name}[ `]", page)] == []


def test_every_key_of_params_is_documented():
    page = read_page("configuration.md")
    named = " ".join([*code_spans(page), *re.findall(r"(?m)^#+ (.*)", page)])
    keys = set(keys_of(Config))
    assert {"tasks", "gates", "on", "any_of"} <= keys
    assert keys - set(re.findall(r"\w+", named)) == set()


def test_every_column_of_the_results_is_documented():
    rows = re.findall(r"(?m)^\| ([^|]*) \|", read_page("prediction.md"))
    assert {*COLUMNS, *PATIENTS_START, *PATIENTS_END} <= set(code_spans(" ".join(rows)))


def test_every_invariant_names_tests_that_exist():
    named = {span for span in code_spans(read_page("architecture.md")) if span.startswith("test_")}
    assert named
    assert named <= {path.stem for path in (REPOSITORY / "tests").rglob("test_*.py")}
