-- When the first of an unbroken run of unhealthy reports was made.
ALTER TABLE source_health ADD COLUMN failing_since timestamptz;
