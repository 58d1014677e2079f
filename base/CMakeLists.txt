berth_library(berth_base FOLDERS . USES fmt::fmt ${UTF8PROC_ARCHIVE})
