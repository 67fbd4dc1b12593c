import math

from variform.dialects.registry import STANDARD_DIALECTS
from variform.ir.context import Context
from variform.ir.parser import parse_module
from variform.tuning.database import Trial, choices_text
from variform.tuning.search import Search, quiet_optuna
from variform.tuning.space import Space


def knob(name, options, selected=""):
    return (
        f'transform.tune.knob<"{name}"> {selected} options = {options} -> !transform.param<i64>\n'
    )


def space_of(body):
    text = f"""module attributes {{transform.with_named_sequence}} {{
        transform.named_sequence @__transform_main(%kernel: !transform.any_op) {{
            {body}
            transform.yield
        }}
    }}"""
    return Space(parse_module(text, Context(STANDARD_DIALECTS)))


def test_knobs_count_only_in_chosen_alternatives():
    space = space_of(f"""
        %fixed = {knob("fixed", [1, 2], "= 2 from")}
        %way = {knob("way", [0, 1])}
        transform.tune.alternatives<"by_knob"> selected_region = %way : !transform.param<i64> {{
            transform.tune.alternatives<"open"> {{ %a = {knob("size", [1, 2])} }},
                {{ %b = {knob("size", [8, 16])} }}
        }}, {{
            transform.tune.alternatives<"closed"> selected_region = 1
                {{ %c = {knob("never", [1, 2])} }}, {{ %d = {knob("always", [3, 4])} }}
        }}""")
    points = Search(space, {"way": 0, "open": 1, "size": 13}, seed=0).ask(100, hints=[])
    assert points[0] == {"way": 0, "open": 1, "size": 16}
    expected = [{"way": 0, "open": int(size > 2), "size": size} for size in (1, 2, 8, 16)]
    expected += [{"way": 1, "always": 3}, {"way": 1, "always": 4}]
    assert sorted(map(choices_text, points)) == sorted(map(choices_text, expected))


def test_the_search_finds_a_distant_optimum_in_a_large_space():
    best = {"a": 9, "b": 3, "c": 6, "d": 11}
    space = space_of("".join(f"%{name} = {knob(name, list(range(12)))}" for name in best))
    search = Search(space, {}, seed=0)
    with quiet_optuna():
        for _ in range(25):
            for point in search.ask(6, hints=[]):
                ratio = 0.1 + math.dist([point[name] for name in best], best.values()) / 20
                search.tell(Trial(point, "timed", choices_text(point), ratio))
    assert len(search.trials) == 150
    assert search.best()[0].ratio <= 0.1 + 1 / 20
