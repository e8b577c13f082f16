import pytest

from sparsescope.data.samples import Samples
from sparsescope.errors import InputError
from sparsescope.model.entries import entries_of
from tests import nets
from tests.core.data.data_nets import fed, picture_net

MODEL = picture_net((1, 2), classes=3)


def loaded(tmp_path, text):
    (tmp_path / "d.csv").write_bytes(text.encode())
    return Samples.load(tmp_path / "d.csv")


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,2,2\n3,-4.25,0\n5,6,1\n",
        "1.5,2,2\n3,-4.25,0\n5,6,1",
        "2,1.5,2\n0,3,-4.25\n1,5,6",
        "\ufeffLabel;a;b\r\n2;1,5;2\r\n\r\n0;3;-4,25\r\n1;5;6\r\n;;\r\n",
        "Survey, 2024\n\na\tb\tspecies\n1.5\t2\tpear\n3\t-4.25\tapple\n5\t6\tfig\n",
        ",0,1,y\n0,1.5,2,2.0\n1,3,-4.25,0.0\n2,5,6,1.0\n",
        "0,1.5,2,2\n1,3,-4.25,0\n2,5,6,1\n",
        'id,file,a,b,class\n7,x.wav,"1.5", 2,pear\n8,y.wav,3,-4.25,"apple"\n9,z.wav,5,6,fig\n',
        "a,b,y,empty\n1.5,2,2,\n3,-4.25,0,\n5,6,1,\n",
        "Survey, 2024\nid,a,b,kind\n-,cm,kg,\n7,1.5,2,pear\n8,3,-4.25,apple\n9,5,6,fig\n",
        "1.5e0 2 2\n3 -4.25 0\n5 6 1\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    values, feed = fed(loaded(tmp_path, text), MODEL)
    assert values[:, 0].tolist() == [[1.5, 2], [3, -4.25], [5, 6]]
    assert feed.labels.tolist() == [2, 0, 1]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a,b,y\n1,2,0\n\n1,nan,0\n", 'line 4 of d.csv holds "nan" in column b'),
        ("a,b,y\n1,?,0\n1,2,0\n1,2,0\n", 'line 2 of d.csv holds "\\?" in column b'),
        ("a,b,y\n1,2,0\n1,2,0\n1,,0\n", "line 4 of d.csv holds nothing in column b"),
        ("a,b,y\n1,2,0\n1,2,0\n1,2\n", "line 4 of d.csv has 2 values, but others have 3"),
        ("a,b,y\n1,2,0\n\n1,2,3\n", "column y of d.csv holds 3 in line 4, but the model's classes are 0 to 2"),
        ("a,b,c,y\n1,2,3,0\n", "3 columns of values, but the model expects 2"),
        ("1,5,0\n2,6,1\n", "not clear which holds the labels"),
        ("a;b;y\n1.234,5;2;0\n", "line 2 of d.csv, a comma may mark decimals or thousands"),
        ("a,b,kind,note\n1,2,fig,ok\n", "column kind or column note of d.csv could each hold the labels"),
        ("a,b,y\n", "no rows of numbers"),
    ],
)
def test_a_bad_table_is_refused_by_line_and_column(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        loaded(tmp_path, text).require_fit(MODEL)


def test_several_inputs_take_columns_by_title(tmp_path):
    net = nets.Net()
    model = net.model(net.add(net.input("age", (1, 1)), net.input("size", (1, 1))))
    feed = loaded(tmp_path, "Size,Age\n1,2\n3,4\n").feed(model, entries_of(model)[0])
    assert [x.tolist() for x in feed.read([1])[0]] == [[[4]], [[3]]]
