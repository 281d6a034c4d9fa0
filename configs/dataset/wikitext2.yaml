# The test split of WikiText-2, as running text: the usual benchmark of perplexity.
source: wikitext2
