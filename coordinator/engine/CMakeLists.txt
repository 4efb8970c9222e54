add_library(moe_engine STATIC attention.c cache.c engine.c experts.c forward.c limits.c team.c trunk.c)
target_link_libraries(moe_engine PUBLIC moe_model moe_pool)
