pinfold_layer(admission.cpp agent_loop.cpp approvals.cpp call.cpp change_methods.cpp commands.cpp detached.cpp
              exec_methods.cpp file_methods.cpp folder_methods.cpp image_methods.cpp kept.cpp metrics.cpp network_methods.cpp pieces.cpp queue.cpp
              sandbox_methods.cpp server_methods.cpp snapshot_methods.cpp streams.cpp transfer.cpp uploads.cpp)
