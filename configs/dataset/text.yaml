# Your text: a .txt file, or a CSV, TSV or JSON Lines file with a text per row.
source: text
