"""These settings say how a model is trained."""

from dataclasses import dataclass

from tapwood.runtime.setting import setting


@dataclass(frozen=True)
class ModelSettings:
    trees: int = setting(400, "Trees in each forest.", "--trees", minimum=1, maximum=10_000)
    max_depth: int = setting(20, "The greatest depth of a tree.", minimum=1)
    min_leaf: int = setting(5, "The fewest rows in a leaf.", minimum=1)
    depths: tuple[int, ...] = setting(
        (1, 2, 4, 8, 12, 20, 30, 45),
        "Each sample is also thinned to those of these that are well below its depth.",
        minimum=1,
    )
    max_rows: int = setting(2_000_000, "The most rows of each class that are held in memory.", minimum=1000)
    seed: int = setting(1, "One seed gives one model.", "--seed", minimum=0, maximum=2**63)
