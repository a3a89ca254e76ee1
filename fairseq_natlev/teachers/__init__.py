"""Teachers that translate, one that scores, and starting a student from one."""

from .. import register

register()
