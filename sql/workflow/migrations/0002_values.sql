-- Inputs and outputs are stored by the transaction that gives them, so no poll has to read or copy one. Those from
-- before this table stay where they are: in a run's payload or `input`, and in a result's `output`.

CREATE TABLE pgrelay._workflow_value (
    run_id bigint,
    task_id bigint,
    id bigint DEFAULT nextval('pgrelay.log_id_seq'),
    given_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    value jsonb,
    PRIMARY KEY (run_id, task_id, id)
);
COMMENT ON TABLE pgrelay._workflow_value IS
    'The output of each task, by the id of its queue row, and as task 0 the run''s input. The latest counts.';
ALTER TABLE pgrelay._workflow_value OWNER TO pgrelay_owner;

ALTER TABLE pgrelay._workflow_result ADD COLUMN task_id bigint;
