"""OpenTelemetry spans become outcomes and links in Postgres. No web framework is needed."""
