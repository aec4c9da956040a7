"""The compiled inner loops. Start with `alternation`; `steps` has the paper's (3.1) and (3.5)."""
