"""Results as text, pictures, pages and workbooks. Nothing here computes a statistic."""
