"""The page that `viz.explore` makes: a program after each pass, with what that pass changed."""
