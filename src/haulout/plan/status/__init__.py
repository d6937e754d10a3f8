"""Status and conditions. They only describe: no decision reads them."""
