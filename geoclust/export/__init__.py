"""Export of results as data files, web pages, figures and text summaries."""
