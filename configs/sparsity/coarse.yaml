# 0 to 0.8 in steps of 0.2.
levels: [0, 0.2, 0.4, 0.6, 0.8]
