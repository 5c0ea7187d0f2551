import pickle

import pytest

from ferrule.runtime.errors import Error, error
from ferrule.runtime.tree import LEAF, decode_nesting, encode_nesting, flatten, tree_map, unflatten

TREE = {"b": [1, (2, None)], 0: {"name": "text", "empty": ()}, "a": 3}


def test_flattening_round_trips():
    leaves, structure = flatten(TREE)
    assert leaves == [1, 2, 3]
    assert list(unflatten(structure, leaves).items()) == list(TREE.items())
    assert hash(structure) == hash(flatten(tree_map(float, TREE))[1])


def test_nesting_round_trips_through_text():
    structure = flatten(TREE)[1]
    nesting = decode_nesting(encode_nesting([("tree", structure), (None, LEAF)], structure), 4, 3)
    assert (nesting.parameters, nesting.result) == ((("tree", structure), (None, LEAF)), structure)
    assert nesting.input_paths == ["tree['b'][0]", "tree['b'][1][0]", "tree['a']", "arg1"]


@pytest.mark.parametrize("text", ["", "{}", '{"parameters":[["x","?"]],"result":"*"}', encode_nesting([], LEAF)])
def test_nesting_that_does_not_fit(text):
    with pytest.raises(Error, match=r"ferrule\.nesting"):
        decode_nesting(text, 1, 1)


def test_tree_map_matches_dicts_by_key():
    assert tree_map(lambda x, y: x - y, {"a": 5, "b": [7]}, {"b": [1], "a": 2}) == {"a": 3, "b": [6]}
    with pytest.raises(TypeError, match=r"tree 2\['b'\] must be a list of 1, but is a list of 2"):
        tree_map(max, {"b": [7]}, {"b": [1, 2]})


def test_errors_cross_process_boundaries():
    copy = pickle.loads(pickle.dumps(error(IndexError, "why")))
    assert (isinstance(copy, Error), isinstance(copy, IndexError), str(copy)) == (True, True, "why")
