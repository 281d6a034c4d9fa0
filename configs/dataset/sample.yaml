# 256 crops of 16 built-in photographs, without labels: a first look.
source: sample
