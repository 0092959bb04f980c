from pathlib import Path

import numpy as np
import pytest

from unfold import InputError, read_image

MATRIX = [[1.5, -2, 30], [4, 0.25, 6000]]


@pytest.mark.parametrize(
    "data",
    [
        b"1.5,-2,30\r\n4,0.25,6e3\r\n",
        b"\xef\xbb\xbf1.5, -2, 30\n4, 0.25, 6000",
        b"sep=;\n1,5;-2;30;\n4;0,25;6000;\n;;;\n",
        "1,5\t-2\t30\r\n4\t0,25\t6000\r\n".encode("utf-16"),
        b"   1.5000000e+00  -2.0000000e+00   3.0e+01\n   4   2.5e-01   6000\n",
        b'Mesure \xe9t\xe9,,\n\nA,B,C\n"1,5",-2,30\n4,"0,25",6000\n',
        b",0,1,2\n0,1.5,-2,30\n1,4,0.25,6000\n",
        b'"","V1","V2","V3"\n"1",1.5,-2,30\n"2",4,0.25,6000\n',  # R's write.csv
        b'"V1" "V2" "V3"\n"1" 1.5 -2 30\n"2" 4 0.25 6000\n',  # R's write.table
        b",a,b,c\n3,1.5,-2,30\n7,4,0.25,6000\n",  # pandas, with named columns
        b",a,b,c\n,(counts),,\n0,1.5,-2,30\n1,4,0.25,6000\n",
        b"index,0,1,2\n0,1.5,-2,30\n1,4,0.25,6000\n",
        b" \tX0\tX1\tX2\n1\t1.5\t-2\t30\n2\t4\t0.25\t6000\n",  # ImageJ's results table
        b" ,X0,X1,X2\nY0,1.5,-2,30\nY1,4,0.25,6000\n",
        b"# shot 7\n1.5 -2 30\n4 0.25 6000\n",
    ],
)
def test_text_matrices_as_people_save_them(data):
    Path("m.csv").write_bytes(data)
    np.testing.assert_array_equal(read_image("m.csv").pixels, MATRIX)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1;1,234\n5;6", "decimals or thousands"),
        ('"3,415",1.5\n644,2.25', "decimals or thousands"),
        ("3.415;1,5\n644;2,25", "decimals or thousands"),
        ("1,2,3\n4,5", "line 2: 2 values"),
        ("1,x,3\n4,5,6", "line 1: 'x'"),
        ("a,b", "no row"),
        (",9,2,7\n4,5,6,1\n1,2,3,4\n9,9,9,9", "line 1: ''"),
        ("#N/A,2,3\n4,5,6", "line 1: '#N/A'"),
    ],
)
def test_ambiguous_text_matrices_name_the_cause(text, cause):
    Path("m.csv").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_image("m.csv")


@pytest.mark.parametrize("start", [0, 1])
def test_a_long_row_index_needs_no_header(rng, start):
    pixels = rng.integers(0, 4096, (12, 5))
    np.savetxt("m.csv", np.column_stack([start + np.arange(12), pixels]), "%d", ",")
    np.testing.assert_array_equal(read_image("m.csv").pixels, pixels)


@pytest.mark.parametrize("header", ["", "a,b,c\n", "shot seven,today\n"])
def test_a_short_first_column_that_counts_by_chance_is_kept(header):
    Path("m.csv").write_text(header + "1,9,4\n2,7,5\n")
    assert read_image("m.csv").pixels.tolist() == [[1, 9, 4], [2, 7, 5]]
