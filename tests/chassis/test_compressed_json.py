import json
from random import Random

import pytest

from counterfoil_chassis.db.compressed_json import CompressedJson

NOTES = CompressedJson(b'{"title":"","body":"","tags":[]}')


@pytest.mark.parametrize("size", [0, 1, 100, 5000, 100_000])
def test_a_document_of_any_size_comes_back_the_same(size):
    body = "".join(Random(size).choices('ab{}"é€😀\n', k=size))
    document = json.dumps({"title": "", "body": body}, ensure_ascii=False)
    assert NOTES.expand(NOTES.compress(document)) == document.encode()


def test_json_that_a_migration_left_plain_is_read_as_it_is():
    assert NOTES.expand(b'{"title":"Old"}') == b'{"title":"Old"}'
