"""One module or package for each study: its runs, tables, figures and claims."""
