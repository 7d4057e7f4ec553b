create table bellwire.last_tick (
    only_row boolean primary key default true check (only_row),
    at timestamptz not null,                -- Real time
    flagged_until timestamptz               -- What notifications due by then replaced has been flagged
);
