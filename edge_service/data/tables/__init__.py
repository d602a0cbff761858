"""CSV files and workbooks as rows of cells, whatever the cells mean."""
