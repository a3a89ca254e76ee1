"""`natlev distill`: the sources that a teacher gets, and each kind of teacher."""

from ..registration import register

register()
