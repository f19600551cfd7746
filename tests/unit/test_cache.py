import random

import pytest

from inferenceguard_operator.kube.cache import Store


def new_store():
    return Store("v1", "things", lambda body, _: (body["metadata"]["uid"], body["value"]))


def thing(uid, name, version, value=0):
    return {
        "metadata": {"uid": uid, "namespace": "team", "name": name, "resourceVersion": str(version)},
        "value": value,
    }


def held(store):
    return {name: item for _, name, item in store.index().items()}


def history(chance):
    """Each event, as whether it is a deletion and the object, and what exists after it. Names are reused."""
    live, hidden, events, states = {}, {}, [], []
    for version in range(1, chance.randint(2, 30)):
        name, value = chance.choice("ab"), chance.randrange(3)
        if name in live and chance.random() < 0.4:
            hidden[name] = live.pop(name)[0]
            events.append((True, thing(hidden[name], name, version, value)))
        else:
            # An object that loses a watched label and gets it back is deleted and added under one UID.
            returning = hidden.get(name) if chance.random() < 0.3 else None
            live[name] = (live[name][0] if name in live else returning or f"uid-{version}", value)
            events.append((False, thing(live[name][0], name, version, value)))
        states.append(dict(live))
    return events, states


def list_at(store, states, version):
    return store.keep_only({uid for uid, _ in states[version - 1].values()}, version)


def test_a_burst_that_replaces_an_object_keeps_the_new_one():
    store = new_store()
    store.apply(thing("old", "a", 1))
    store.apply(thing("new", "a", 4))
    store.apply(thing("old", "a", 2, "late"))
    assert held(store) == {"a": ("new", 0)}
    store.apply(thing("old", "a", 3), deleted=True)
    assert held(store) == {"a": ("new", 0)}


@pytest.mark.parametrize("seed", range(5))
def test_any_order_of_events_ends_in_the_true_state_and_every_change_is_reported(seed):
    chance = random.Random(seed)
    for _ in range(400):
        (events, states), store = history(chance), new_store()
        events += chance.choices(events, k=3)
        for deleted, body in chance.sample(events, len(events)):
            index, before = store.index(), held(store)
            assert store.apply(body, deleted=deleted) or held(store) == before
            assert {name: item for _, name, item in index.items()} == before
        assert held(store) == states[-1]


@pytest.mark.parametrize("seed", range(5))
def test_a_listing_makes_up_for_lost_deletions_and_a_stale_one_loses_nothing(seed):
    chance = random.Random(seed)
    for _ in range(400):
        (events, states), store = history(chance), new_store()
        arrived = [(deleted, body) for deleted, body in events if not deleted or chance.random() < 0.5]
        for deleted, body in chance.sample(arrived, len(arrived)):
            store.apply(body, deleted=deleted)
            if chance.random() < 0.3:
                list_at(store, states, chance.randint(1, len(events)))
        assert states[-1].items() <= held(store).items()
        before = held(store)
        assert list_at(store, states, len(events)) == {"team"} or before == states[-1]
        assert held(store) == states[-1]
