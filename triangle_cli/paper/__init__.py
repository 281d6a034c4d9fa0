"""The paper's figures and table as tidy tables, and a verdict on each of its claims."""
