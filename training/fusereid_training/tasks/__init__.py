"""What is learnt: each task gives the loop its losses."""
