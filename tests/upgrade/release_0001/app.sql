-- An app's own objects that depend on Bellwire, and the grants of its role.

do $$ begin
    create role upgrade_app;
exception when duplicate_object then  -- Roles belong to the cluster, which the tests share.
end $$;

select bellwire.grant_to('upgrade_app');
grant select on bellwire.outbox, bellwire.devices to upgrade_app;

create table public.orders (id bigint primary key, customer_id text not null);

create function public.notify_shipped() returns trigger language plpgsql as $$
begin
    perform bellwire.notify(new.customer_id, 'message', jsonb_build_object('title', 'Order ' || new.id),
                            dedupe_key => 'shipped:' || new.id);
    return null;
end $$;

create trigger notify_shipped after insert on public.orders for each row execute function public.notify_shipped();

-- Postgres records the dependencies of this body, so dropping a function that it calls fails or cascades.
create function public.welcome_user(user_id text) returns bigint language sql
begin atomic
    select bellwire.forget_user(user_id);
    select bellwire.register_device(user_id, user_id || '-phone', 'android');
    select bellwire.cancel(user_id, 'invitation');
    select bellwire.mark_read(user_id, 'invitation');
    select bellwire.notify(user_id, 'message', '{"title": "Welcome"}', send_at => bellwire.now());
end;

create view public.delivery_report as select * from bellwire.outbox;

grant select, insert on public.orders, public.delivery_report to upgrade_app;
