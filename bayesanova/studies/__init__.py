"""Jobs that fit one design many times: many responses, and planning a study."""
