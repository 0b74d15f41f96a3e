from tests.config.key_tables import PAGE, with_tables


def test_the_tables_of_keys_are_those_of_the_schema():
    assert PAGE.read_text() == with_tables(PAGE.read_text()), "Run `make docs`."
