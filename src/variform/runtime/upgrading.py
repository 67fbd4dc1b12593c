"""Reads a module's host programs, and rewrites those of format 1 in today's ops.

Format 1 kept every operand of the IR in one flat list, and left the checks of inputs to the caller.
"""

from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from typing import Any

from variform.format import Archive
from variform.host_ops import ARITHMETIC

Json = Any

# Their results are devices, executables and fences, which no op takes now, or a status of 0.
_IMPLIED = (
    *("hal.devices.get", "hal.device.allocator", "hal.executable.lookup.function"),
    *("hal.fence.create", "hal.fence.join", "hal.fence.await"),
)


def read_program(archive: Archive, family: str) -> Json:
    program = archive.read_json(archive.manifest["programs"][family])
    if archive.manifest["format_version"] > 1:
        return program
    stores = [("util.global.store", (), [0], {"symbol": name}, ()) for name in program["devices"]]
    functions = {}
    for row in archive.manifest["entry_points"]:
        arguments, ops, results = _block(program["functions"][row["name"]], {})
        functions[row["name"]] = arguments, [*_checks(arguments, row["inputs"]), *ops], results
    return {
        "initializers": [
            ([], [_constant(0), *stores], []),
            *(_block(block, {}) for block in program["initializers"]),
        ],
        "functions": functions,
        "costs": {name: _block(block, {}) for name, block in program.get("costs", {}).items()},
    }


def read_variants(archive: Archive) -> Json:
    rows = archive.manifest["variants"]
    if archive.manifest["format_version"] > 1:
        return rows
    return [
        row | {"condition": row["condition"] and _after_device(row["condition"])} for row in rows
    ]


def read_exports(archive: Archive, entry: str) -> Json:
    table = archive.read_json(entry)
    for row in table["exports"] if archive.manifest["format_version"] == 1 else ():
        row.update(workgroups=_after_device(row["workgroups"]), scratch=_block(row["scratch"], {}))
    return table


def _checks(views: Sequence[int], inputs: Sequence[Json]) -> Iterator[Json]:
    unused, numbers = count(-1, -1), {}
    for view, row in zip(views, inputs, strict=True):
        sizes = []
        for axis, size in enumerate(row["shape"]):
            if size == "?" or size not in numbers:
                numbers[size] = next(unused)
                dim = "hal.buffer_view.dim", [numbers[size]], [view], {"axis": axis}, ()
                yield _constant(numbers[size], size) if isinstance(size, int) else dim
            sizes.append(numbers[size])
        yield "hal.buffer_view.assert", [], [view, sizes], row, []


def _constant(result: int, value: int = 0) -> Json:
    return "arith.constant", [result], [], {"type": "index", "value": value}, []


def _after_device(block: Json) -> Json:
    """For a block whose first argument was the device."""
    return _block((block[0][1:], block[1]), {})


def _block(block: Json, constants: dict[int, Any]) -> Json:
    arguments, (*old, terminator) = block
    ops: list[Json] = []
    for name, results, operands, attributes, blocks in old:
        if name == "constant":
            value = constants[results[0]] = attributes["value"]
            if "type" in attributes:
                ops.append(("arith.constant", results, [], attributes, []))
            else:
                ops.append(_constant(results[0], value if isinstance(value, int) else 0))
        elif name in _IMPLIED:
            ops.append(_constant(*results))
        elif name == "hal.executable.create":
            ops += [(name, [], [], attributes, []), _constant(*results)]
        else:
            name, _, predicate = name.removesuffix(".indirect").partition(" ")
            attributes |= {"predicate": predicate} if predicate else {}
            fields = _fields(name, operands, attributes, constants)
            ops.append((name, results, *fields, [_block(each, constants) for each in blocks]))
    return arguments, ops, terminator[2]


def _fields(name: str, v: list[int], old: Json, constants: Mapping[int, Any]) -> tuple[Json, Json]:
    """An op's operands and attributes, from its old operands `v` and its `old` attributes."""
    match name.removeprefix("hal."):
        case "scf.for":
            return [*v[:3], v[3:]], {}
        case "scf.while":
            return [v], {}
        case "util.global.load" | "util.global.store":
            return v, {"symbol": old["global"]}
        case "device.query":
            return [], {"category": old["key"][0], "key": old["key"][1], "default": old["default"]}
        case "device.memoize":
            return [old["captures"]], {}
        case "device.queue.execute":
            return [v[4], v[5:][: len(v[5:]) // 3]], {}
        case "allocator.allocate":
            return v[4:], {"mappable": "HostVisible" in constants[v[2]]}
        case "allocator.deallocate":
            return v[1:], {}
        case "allocator.constant":
            return [], dict(zip(("offset", "length"), old["range"], strict=True))
        case "buffer_view.create":
            return [v[0], v[5:]], {}
        case "executable.calculate_workgroups":
            return [v[1:]], old
        case "command_buffer.create":
            return [], {"slots": constants[v[2]] if v[2:] else 0}
        case "command_buffer.dispatch":
            end = 6 + old["constant_count"]
            operands = [v[0], v[3:6], v[6:end], v[end::3], v[end + 1 :: 3], v[end + 2 :: 3]]
            return operands, dict(zip(("export", "origin", "messages"), old["note"], strict=True))
        case "command_buffer.copy_buffer":
            return v, {"origin": old["source"]}
        case "command_buffer.fill_buffer":
            return v[:4], {"origin": old.pop("source"), "pattern": constants[v[4]], **old}
    return v, {"types": ("index", "index"), **old} if name in ARITHMETIC else old
