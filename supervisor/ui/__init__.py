"""`sup ui`: a full-screen view of every task, on Textual. It owns none of them."""
