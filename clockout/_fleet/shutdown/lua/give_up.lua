leave_proof(args.proof)
give_up_on_order(args.key, args.incarnation)
return order_state(args.key, args.incarnation) or OrderState.LOST
