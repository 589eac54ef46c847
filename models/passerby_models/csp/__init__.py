"""CSP, centre and scale prediction, and its adaptation ACSP."""
