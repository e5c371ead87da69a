import pytest

from agent_confidence.errors import InputError
from agent_confidence.importers import read_runs

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def labels_with(save, tmp_path):
    """The labels of three runs, all failures in their log, given this CSV."""
    messages = [{"role": "assistant", "content": "Done."}]
    log = save(
        [{"id": name, "success": False, "messages": messages} for name in ("007", "=b", "c")]
    )

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return [run.success for run in read_runs([log], tmp_path / "labels.csv")]

    return read


@pytest.mark.parametrize(
    "text",
    [
        "id,success\n007,true\n=b,true\nc,false\n",
        "\ufeffID;Success\r\n007;TRUE\r\n'=b;1,0\r\nc;0,0\r\n",
        "Label\tnote\tRun ID\nyes\ta, b\t007\nPass\t\t=b\n",
        'My labels, checked\n\nid, success\n,\n "007", 1.0 \n\n=b, 1\nc,\n',
        "sep=;\nid;resolved\n007;1\nid;resolved\n007;yes\n=b;1;;\n",
    ],
)
def test_a_csv_as_people_save_it_overrides_the_log(labels_with, text):
    assert labels_with(text) == [True, True, False]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id,success\n007,0.5\n", "line 2: unknown label '0.5'"),
        ("id,success\nc,1\n\nc,0\n", "line 4: 'c' has the opposite label on line 2"),
        ("id,success\n7,1\n", "1 of 1 ids match no run: '7'. The runs' ids are '007'"),
        ("id,success\nc,0,1\n", "line 2: more cells"),
        ("id,success\n,1\n", "line 2: the id is missing"),
        ("id,success\nc;1\n", "line 2: the row ends before its label"),
        ('id,success,note\nc,1,"open\n007,1,\n', "line 3: not valid CSV"),
        ("id,success,label\nc,1,0\n", "only one of the columns success, label"),
        ("007,1\n", "no header row"),
        ("id,success\n", "no labels"),
    ],
)
def test_an_unclear_csv_is_refused(labels_with, text, cause):
    with pytest.raises(InputError, match=f"labels.csv.*{cause}"):
        labels_with(text)


def test_utf_16_gets_a_message(labels_with):
    with pytest.raises(InputError, match="save it as UTF-8"):
        labels_with("id,success\nc,1\n", "utf-16")


def test_ids_that_match_no_run_are_named(labels_with):
    with pytest.warns(UserWarning, match="1 of 2 ids match no run: 'd'"):
        assert labels_with("id,success\nc,1\nd,1\n") == [False, False, True]
