-- name: list_endpoints
select name, spec from bellwire.job_endpoints order by name

-- name: upsert_endpoint
insert into bellwire.job_endpoints (name, spec) values (:name, :spec)
on conflict (name) do update set spec = excluded.spec

-- name: delete_endpoint
delete from bellwire.job_endpoints where name = :name
