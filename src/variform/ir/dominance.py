"""Which blocks of a region run before which."""

from variform.ir.core import Block, Region


def successors_of(block: Block) -> tuple[Block, ...]:
    return block.last.successors if block.last is not None else ()


def reachable_blocks(region: Region) -> list[Block]:
    """In reverse postorder: each block comes after those that dominate it."""
    if len(region.blocks) <= 1:
        return list(region.blocks)
    entry = region.blocks[0]
    finished, seen, path = [], {entry}, [(entry, reversed(successors_of(entry)))]
    while path:
        following = next((block for block in path[-1][1] if block not in seen), None)
        if following is None:
            finished.append(path.pop()[0])
        else:
            seen.add(following)
            path.append((following, reversed(successors_of(following))))
    return finished[::-1]


def dominator_tree(region: Region) -> dict[Block, list[Block]]:
    """For each reachable block, those that it immediately dominates (Cooper, Harvey, Kennedy)."""
    blocks = reachable_blocks(region)
    number = {block: position for position, block in enumerate(blocks)}
    predecessors: list[list[int]] = [[] for _ in blocks]
    for position, block in enumerate(blocks):
        for successor in successors_of(block):
            predecessors[number[successor]].append(position)
    dominator = {0: 0}

    def common(left: int, right: int) -> int:
        while left != right:
            left, right = (dominator[left], right) if left > right else (left, dominator[right])
        return left

    changed = True
    while changed:
        changed = False
        for position in range(1, len(blocks)):
            found, *others = [p for p in reversed(predecessors[position]) if p in dominator]
            for other in others:
                found = common(found, other)
            changed |= dominator.get(position) != found
            dominator[position] = found
    tree: dict[Block, list[Block]] = {block: [] for block in blocks}
    for position in range(1, len(blocks)):
        tree[blocks[dominator[position]]].append(blocks[position])
    return tree


def dominance_order(region: Region) -> list[tuple[Block, int]]:
    """The reachable blocks, depth first through the dominator tree, each with its depth."""
    if len(region.blocks) <= 1:
        return [(block, 0) for block in region.blocks]
    tree, order, pending = dominator_tree(region), [], [(region.blocks[0], 0)]
    while pending:
        block, depth = pending.pop()
        order.append((block, depth))
        pending += [(child, depth + 1) for child in reversed(tree[block])]
    return order
