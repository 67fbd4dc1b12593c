"""docs/guide/api.md pins the public interface. Add to it; never change or remove what it has."""

import inspect
import pkgutil
import re
import tomllib
from dataclasses import fields
from pathlib import Path

import pytest
import typer

import variform
from tests.support import checkpoints
from tests.support.modules import sample_inputs, sample_module
from tests.support.vulkan import device_name
from variform import onnx_backend
from variform.cli import opt
from variform.cli.commands import app
from variform.cli.passes import PassTable
from variform.compiler import PHASES
from variform.compiler.targets import all_targets
from variform.runtime.devices import DRIVERS
from variform.tuning import precision, tuner

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs/guide/api.md").read_text()
# For each row of a table, by its first cell: what its second has in backticks.
ROWS = {
    first.strip("`"): re.findall("`(.+?)`", second)
    for first, second in re.findall(r"^\| (.+?) \| (.+) \|$", PAGE, re.MULTILINE)
}


def signature(function):
    """As the page writes it, without types."""
    parameters = inspect.signature(function).parameters.values()
    return str(inspect.Signature([each.replace(annotation=each.empty) for each in parameters]))


def test_the_page_has_every_exported_name():
    exported = {*variform.__all__, "__version__", "onnxruntime", "onnxruntime.install"}
    exported |= {f"onnx_backend.{name}" for name in onnx_backend.__all__}
    assert set(re.findall(r"`variform\.([\w.]+)", PAGE)) == exported
    assert all(pkgutil.resolve_name(f"variform.{name}") for name in exported)
    errors = [getattr(variform, name) for name in variform.__all__ if name.endswith("Error")]
    assert all(issubclass(error, variform.Error) for error in errors)


@pytest.mark.parametrize("name", ["compile", "load", "tune", "Extension", "Generator"])
def test_functions(name):
    assert f"variform.{name}{signature(getattr(variform, name))}" in ROWS


def test_objects(tmp_path):
    sample_module().save(tmp_path / "model.vfm")
    model = variform.load(tmp_path / "model.vfm")
    objects = {
        "variform.Module": sample_module(),
        "variform.Model": model,
        "an entry point": model["main"],
        "a stream": model.stream(),
        "an input or output": model.inputs[0],
        "an item of a profile": model.profile(sample_inputs())[0],
        "a session": variform.InferenceSession(tmp_path / "model.vfm"),
        "a session's options": variform.SessionOptions(),
    }
    for row, instance in objects.items():
        assert_has_members(instance, row)


def test_outputs_on_a_device():
    model = variform.load(sample_module("vulkan"), device=device_name("lavapipe"))
    kept = model.run(sample_inputs(), on_device=["text"])["text"]
    assert_has_members(kept, "an output that [stays on a device](vulkan.md#staying-on-the-device)")


def test_generators():
    assert_has_members(variform.Generator(checkpoints.module("llama")), "a generator")


def assert_has_members(instance, row):
    for member in ROWS[row]:
        name, is_method, _ = member.partition("(")
        found = getattr(instance, name)
        assert member == (name + signature(found) if is_method else name)


def test_tuning_reports():
    assert ROWS["a tuning report"] == [field.name for field in fields(tuner.Report)]
    assert ROWS["a variant of a report"] == [field.name for field in fields(tuner.VariantReport)]
    assert ROWS["a decision of a report"] == [field.name for field in fields(tuner.Decision)]
    assert ROWS["a report's precision"] == [f.name for f in fields(precision.PrecisionReport)]
    assert ROWS["a build of a report"] == [field.name for field in fields(precision.Build)]
    assert ROWS["a layer of a report"] == [field.name for field in fields(precision.LayerReport)]
    assert ROWS["a kernel of a report"] == [field.name for field in fields(tuner.KernelReport)]


def test_commands():
    def flags(command):
        names = (name for each in command.params for name in each.opts + each.secondary_opts)
        return {name for name in names if name.startswith("-")}

    group = typer.main.get_command(app)
    actual = {f"variform {name}": flags(command) for name, command in group.commands.items()}
    actual["variform"] = flags(group)
    actual["variform opt"] = set(opt._parser()._option_string_actions) - {"-h", "--help"}
    commands = {row: set(ROWS[row]) for row in ROWS if row.split()[0] == "variform"}
    assert {re.sub("( [A-Z]+)+$", "", row): names for row, names in commands.items()} == actual
    passes = re.search("Of the passes (.*?) are public", PAGE, re.DOTALL)[1]
    assert all(map(PassTable().find, re.findall("`--(.+?)`", passes)))


def test_names():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    source = "".join(path.read_text() for path in (ROOT / "src").rglob("*.py"))
    assert set(ROWS["targets"]) == {"host", *(target.name for target in all_targets())}
    assert set(ROWS["devices"]) == {*DRIVERS, "vulkan:N", "auto"}
    assert ROWS["phases"] == list(PHASES)
    assert set(ROWS["environment variables"]) == set(re.findall(r'"(VARIFORM_\w+)"', source))
    assert set(ROWS["extras"]) <= set(project["optional-dependencies"])
    assert "variform" in project["entry-points"]["torch_dynamo_backends"]
