"""Each kernel's IR, schedule and assembly, made again from the recipes in a module."""

import zlib
from itertools import product
from typing import NamedTuple

from variform.errors import CompileError
from variform.format import Archive
from variform.runtime.variants import variants_of

_OTHER_COMPILER = "This Variform makes other code than the module holds. Compile the model again."


class Listing(NamedTuple):
    """Texts by title, and why any are absent."""

    texts: dict[str, str]
    problem: str = ""


def kernel_listings(archive: Archive, variant_name: str) -> dict[str, Listing]:
    """Shows only what gives the very code that is in the module."""
    (row,) = (each for each in variants_of(archive) if each.name == variant_name)
    table = archive.read_json(row.exports)
    names = [export["name"] for export in table["exports"]]
    if not table.get("recipes"):
        return dict.fromkeys(names, Listing({}, _OTHER_COMPILER))
    try:
        return _regenerated(table["recipes"], variant_name)
    except ModuleNotFoundError as error:
        problem = f"The schedule and the assembly need the package {error.name}."
        return dict.fromkeys(names, Listing({}, problem))


def _regenerated(packed: str, variant_name: str) -> dict[str, Listing]:
    from variform.compiler.jobs import parse_function, parse_script
    from variform.compiler.recipes import Recipe, unpack
    from variform.compiler.schedules import Blueprint
    from variform.compiler.targets import PRECISIONS, default_targets
    from variform.ir.printer import print_op

    candidates = dict.fromkeys(
        variant
        for precision in PRECISIONS
        for target in default_targets(precision)
        for variant in target.variants
        if variant.name == variant_name
    )

    def listing(recipe: Recipe) -> Listing:
        for candidate, plain in product(candidates, (False, True)):
            try:
                kernel, script = parse_function(recipe.kernel), parse_script(recipe.script)
                variant = candidate.narrowed_to(kernel)
                if script is None:
                    plan = variant.plan_kernel(kernel, plain)
                    default = Blueprint(variant, "", "", plan.family, plan.script, plan.choices)
                    script = default.filled({})
                code = variant.compile_kernel(kernel.clone(), script).code
            except CompileError:
                continue
            if zlib.crc32(code) == recipe.checksum:
                assembly = variant.assembly(kernel, script)
                texts = {"IR": recipe.kernel, "schedule": print_op(script), "assembly": assembly}
                return Listing(texts)
        return Listing({"IR": recipe.kernel}, _OTHER_COMPILER)

    return {name: listing(recipe) for name, recipe in unpack(packed).items()}
