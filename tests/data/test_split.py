"""The dev split."""

from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from nimbert.data import Example, split_dev


def example(text, group=None):
    return Example(text, None, None, group, {}, 0)


def test_classes_keep_their_proportions():
    targets = [0] * 700 + [1] * 200 + [2] * 100 + [3]
    _, dev = split_dev([example(str(row)) for row in range(1001)], targets, dev_rows=100, seed=0)
    assert Counter(targets[index] for index in dev) == {0: 70, 1: 20, 2: 10}


def test_the_seed_decides():
    examples, targets = [example(str(row)) for row in range(100)], [0, 1] * 50
    first, again, other = (split_dev(examples, targets, dev_rows=10, seed=seed) for seed in (1, 1, 2))
    assert first == again != other


def test_groups_larger_than_any_share_still_give_a_dev_set():
    examples = [example(str(row), group=str(row // 12)) for row in range(120)]
    assert len(split_dev(examples, [0, 1] * 60, dev_rows=10, seed=0)[1]) == 12


@settings(derandomize=True, database=None, deadline=None)
@given(
    st.lists(
        st.tuples(st.text("abAB ", max_size=4), st.none() | st.sampled_from("uvwxyz"), st.integers(0, 3))
    ),
    st.integers(0, 20),
    st.integers(0, 9),
)
def test_nothing_leaks_and_every_class_stays_in_train(rows, dev_rows, seed):
    targets = [target for _, _, target in rows]
    train, dev = split_dev(
        [example(text, group) for text, group, _ in rows], targets, dev_rows=dev_rows, seed=seed
    )

    def ties(side):
        return {tie for index in side for tie in (rows[index][0].lower().replace(" ", ""), rows[index][1])}

    assert sorted(train + dev) == list(range(len(rows)))
    assert ties(train) & ties(dev) <= {None}
    assert {targets[index] for index in train} == set(targets)
