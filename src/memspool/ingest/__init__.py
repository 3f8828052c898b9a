"""Gets what an agent hands over into the journal: checked, cleaned, and committed or spooled."""
