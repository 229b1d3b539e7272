"""Lists go to text and back as they were, and differ in a comparison or a checksum exactly when they differ."""

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from airflow_ddl_provider.model.layout import TargetColumn
from airflow_ddl_provider.model.types import TEXT, Kind, Type
from airflow_ddl_provider.rows.checksum import row_hashes
from airflow_ddl_provider.rows.matching import comparison_key
from airflow_ddl_provider.rows.values import STRING, arrow_type, canonical, typed

LIST = Type(Kind.LIST, element=TEXT)
elements = st.none() | st.sampled_from(["NULL", "null"]) | st.text('a,"\\{} \né:0', max_size=4)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.none() | st.lists(elements, max_size=3), max_size=5))
def test_lists_survive_their_text_and_are_told_apart(rows):
    values = pa.array([["sliced off"], *rows], arrow_type(LIST))[1:]
    converted = typed(canonical(values, LIST), LIST)
    assert (converted.values.to_pylist(), converted.misfits) == (rows, None)
    hashes = row_hashes(pa.record_batch({"1": values}), [TargetColumn(1, 1, "c", LIST)])
    for images in (comparison_key([values]).to_pylist(), hashes.to_pylist()):
        assert list(map(images.index, images)) == list(map(rows.index, rows))


def test_a_text_that_is_no_flat_array_of_the_element_s_type_does_not_fit():
    texts = ["{1}", "", "1", "{", "{1,}", '{"1}', "{{1}}", "[0:0]={1}", "{1.5,2}", "{2,3000000000}", '{"2",NULL}']
    converted = typed(pa.array(texts, STRING), Type(Kind.LIST, element=Type(Kind.INTEGER, 32)))
    assert converted.values.to_pylist() == [[1], *[None] * 9, [2, None]]
    assert converted.misfits.true_count == 9
