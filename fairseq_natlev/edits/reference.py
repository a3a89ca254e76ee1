"""The plain dynamic programme that the native oracle is tested against."""

from collections.abc import Sequence


def edit_cost(hypothesis: Sequence[int], reference: Sequence[int]) -> int:
    """The fewest deletions plus insertions that turn one sequence into the other."""
    costs = list(range(len(reference) + 1))
    for row, token in enumerate(hypothesis, 1):
        above, costs = costs, [row]
        for column, wanted in enumerate(reference):
            edit = 1 + min(above[column + 1], costs[column])
            costs.append(min(edit, above[column]) if token == wanted else edit)
    return costs[-1]
