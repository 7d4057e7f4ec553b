-- The id that the provider gave to the accepted message. It is null for pushes and webhooks.
alter table bellwire.deliveries add column provider_message_id text;
