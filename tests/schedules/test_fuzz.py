"""A slice of `make fuzz`."""

from verification.fuzz import fuzz


def test_every_input_gets_an_answer_or_a_refusal(sql):
    findings = fuzz(sql.connection, inputs=8000, first_seed=1)
    assert findings.failures == []
    assert {outcome for _, outcome in findings.outcomes} == {"accepted", "refused"}


def test_the_fuzzer_notices_a_python_error(db):
    db.execute("""CREATE OR REPLACE FUNCTION pgrelay.describe(spec text) RETURNS text
                  LANGUAGE plpython3u AS 'raise ValueError'""")
    assert "ValueError" in fuzz(db, inputs=1, first_seed=1).failures[0]
