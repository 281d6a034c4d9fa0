# 16 windows of Python's language reference: a first look at text models.
source: sample_text
