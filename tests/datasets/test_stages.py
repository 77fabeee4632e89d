import numpy as np
import pandas as pd
import pytest
from builders import make_random_events, store_events

from isrbench.datasets.cases import Prefixes
from isrbench.datasets.errors import InputError
from isrbench.datasets.registry import fetch_dataset
from isrbench.datasets.sources.demo import generate_demo
from isrbench.datasets.statistics import compute_stage_statistics
from isrbench.datasets.store import get_prepared_path, read_dataset


def list_cases(*groups):
    return sorted(
        (prefix.tolist(), int(target))
        for cases in groups
        for prefix, target in zip(cases.prefixes, cases.targets, strict=True)
    )


@pytest.fixture
def example():
    """Items a to f are numbered 0 to 5. User 1's and user 2's events interleave."""
    stages = ["1a 2b 1b 1c 2a 1d", "3e 3a 3e 3b 3c 3d 1a 1f", "4f 4a"]
    rows = [(e[0], e[1], stage) for stage, events in enumerate(stages) for e in events.split()]
    return store_events(pd.DataFrame(rows, columns=["user", "item", "stage"]), max_length=3)


def test_training_takes_every_prefix_of_the_last_events(example):
    stage = example.get_stage(0, seed=0)
    assert list_cases(stage.train, stage.validation) == [([1], 0), ([1], 2), ([1, 2], 3)]
    assert (stage.items, example.get_stage(1, seed=0).items) == (4, 6)


def test_testing_drops_unseen_items_then_keeps_the_first_events(example):
    assert list_cases(example.get_test_cases(0)) == [([0], 1), ([0, 1], 2)]


def test_statistics_of_a_worked_example(example):
    assert compute_stage_statistics(example).to_numpy().tolist() == [
        [0, 2, 2, 4, 4, 6],
        [1, 2, 1, 6, 2, 8],
        [2, 1, 1, 2, 0, 2],
    ]


def test_the_validation_split_is_a_tenth_follows_the_seed_and_holds_in_history():
    dataset = store_events(make_random_events())
    stages = [dataset.get_stage(index, seed=1) for index in range(3)]
    assert (len(stages[0].train), len(stages[0].validation)) == (252, 28)
    assert list_cases(stages[0].validation) != list_cases(dataset.get_stage(0, seed=2).validation)
    history = dataset.get_history(2, seed=1)
    assert list_cases(history.validation) == list_cases(*(stage.validation for stage in stages))
    assert list_cases(history.train) == list_cases(*(stage.train for stage in stages))


def test_removing_events_from_prefixes():
    prefixes = Prefixes(np.arange(9), np.array([4, 0]), np.array([4, 3]), np.arange(9) * 10)
    assert list(map(list, prefixes.drop_last(2))) == [[4, 5], [0]]
    assert list(map(list, prefixes.drop_event(2))) == [[4, 5, 7], [0, 2]]
    assert prefixes.drop_event(3).times.tolist() == [40, 60, 70, 10, 20]


def test_the_content_hash_follows_the_content():
    def compute_hash(events, **options):
        return store_events(events, **options).info.content_hash

    events = make_random_events()
    assert compute_hash(events) == compute_hash(events, name="other")
    assert compute_hash(events) != compute_hash(events[:-1])
    assert compute_hash(events) != compute_hash(events, max_length=7)


def test_a_damaged_dataset_is_named():
    store_events(make_random_events())
    get_prepared_path("small").write_bytes(b"nonsense")
    with pytest.raises(InputError, match=r"small\.parquet is not a prepared dataset"):
        read_dataset(get_prepared_path("small"))


def test_the_demo_is_seeded_labelled_and_keeps_changing():
    info = fetch_dataset("demo")
    assert info.label == "demo (synthetic)"
    assert info.content_hash.startswith("c9ab2f1855012f31")
    assert (compute_stage_statistics(read_dataset(get_prepared_path("demo"))).new_items > 10).all()
    events = generate_demo()
    shares = pd.crosstab(events.stage, events.category, normalize="index")
    assert shares.books[1] < shares.books[[0, 2]].min() / 4  # it leaves, and returns


@pytest.mark.parametrize(
    ("name", "clicks", "items", "test_case_count"),
    [("diginetica", 993_483, 43_136, 688_076), ("yoochoose", 3_370_578, 25_958, 2_352_652)],
)
def test_real_counts(load_dataset, name, clicks, items, test_case_count):
    dataset = load_dataset(name)
    counts = [len(dataset.get_test_cases(stage)) for stage in range(16)]
    assert (len(dataset.items), dataset.get_catalogue_size(16), sum(counts)) == (
        clicks,
        items,
        test_case_count,
    )
    if name == "diginetica":
        stage = dataset.get_stage(0, seed=0)
        assert len(stage.train) + len(stage.validation) == 55_662
        assert counts[:3] == [23_102, 20_658, 22_219]
